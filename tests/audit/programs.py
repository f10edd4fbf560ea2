"""Small programs as people write them, each with one mistake or none. Two customers take turns in each.

The frameworks are in the dependency group `frameworks`, so each program imports its own.
"""

from datetime import datetime

from .support import MARKER, block, handbook

CUSTOMERS, TURNS = ("Ada", "Grace"), 4
CLAUDE, GPT = "claude-sonnet-5-5", "gpt-4.1"


class Shop:
    """What the programs have in common. Shops with different names share no text."""

    def __init__(self, name, mistake):
        self.name, self.mistake, self.turn = name, mistake, 0

    def questions(self):
        for self.turn in range(TURNS):
            for customer in CUSTOMERS:
                question = f"{customer} asks {self.name} about order {self.turn}. " * 12
                yield customer, question + '\ncall track {"order": "A1"}' * (self.turn == 1)

    def system(self):
        return f"It is {datetime.now().isoformat()}.\n" * (self.mistake == "timestamp") + handbook(self.name)

    def tool_names(self):
        return ["refund", "track"][:: -1 if self.mistake == "tools" and self.turn % 2 else 1]

    def tools(self, schema_key):
        schema = {"type": "object", "properties": {"order": {"type": "string"}}}
        return [{"name": name, "description": self.name, schema_key: schema} for name in self.tool_names()]

    def functions(self):
        def refund(order: str) -> str:
            return f"{order} is refunded by {self.name}"

        def track(order: str) -> str:
            return f"{order} was sent by {self.name}"

        refund.__doc__ = track.__doc__ = self.name
        return [{"refund": refund, "track": track}[name] for name in self.tool_names()]

    def window(self, messages, is_question):
        """With that mistake, the messages from the last question but one."""
        starts = [place for place, message in enumerate(messages) if is_question(message)]
        return messages[starts[-2:][0] :] if self.mistake == "trimming" else messages


def _is_question(message):
    return isinstance(message, dict) and message.get("role") == "user" and isinstance(message["content"], str)


def anthropic_sdk(url, shop):
    import anthropic

    marked = {} if shop.mistake == "markers" else {"cache_control": MARKER}
    histories = {customer: [] for customer in CUSTOMERS}
    with anthropic.Anthropic(base_url=url, api_key="none") as client:
        for customer, question in shop.questions():
            messages, results = histories[customer], question
            while results:
                messages.append({"role": "user", "content": results})
                with client.messages.stream(
                    model=CLAUDE,
                    max_tokens=500,
                    system=[block(shop.system(), **marked)],
                    tools=shop.tools("input_schema"),
                    messages=shop.window(messages, _is_question),
                    **marked,
                ) as stream:
                    content = stream.get_final_message().content
                messages.append({"role": "assistant", "content": content})
                calls = [part for part in content if part.type == "tool_use"]
                results = [{"type": "tool_result", "tool_use_id": call.id, "content": "Sent."} for call in calls]


def openai_chat(url, shop):
    import openai

    histories = {customer: [] for customer in CUSTOMERS}
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none") as client:
        for customer, question in shop.questions():
            messages, new = histories[customer], [{"role": "user", "content": question}]
            while new:
                messages += new
                reply = client.chat.completions.create(
                    model=GPT,
                    tools=[{"type": "function", "function": tool} for tool in shop.tools("parameters")],
                    messages=[{"role": "system", "content": shop.system()}, *shop.window(messages, _is_question)],
                )
                messages.append(message := reply.choices[0].message)
                new = [{"role": "tool", "tool_call_id": c.id, "content": "Sent."} for c in message.tool_calls or ()]


def openai_responses(url, shop):
    import openai

    histories = {customer: [] for customer in CUSTOMERS}
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none") as client:
        for customer, question in shop.questions():
            items, new = histories[customer], [{"role": "user", "content": question}]
            while new:
                items += new
                rules = {"type": "input_text", "text": shop.system(), "prompt_cache_breakpoint": {"mode": "explicit"}}
                output = client.responses.create(
                    model="gpt-5.6",
                    tools=[{"type": "function", **tool} for tool in shop.tools("parameters")],
                    input=[{"role": "developer", "content": [rules]}, *shop.window(items, _is_question)],
                    reasoning={"effort": "low"},
                ).output
                items += output
                calls = [item for item in output if item.type == "function_call"]
                new = [{"type": "function_call_output", "call_id": c.call_id, "output": "Sent."} for c in calls]


def langgraph(url, shop):
    from langchain.agents import create_agent
    from langchain.agents.middleware import wrap_model_call
    from langchain_anthropic import ChatAnthropic
    from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
    from langchain_core.messages import SystemMessage
    from langgraph.checkpoint.memory import InMemorySaver

    @wrap_model_call
    def prepare(request, handler):
        messages = shop.window(request.messages, lambda message: message.type == "human")
        return handler(request.override(system_message=SystemMessage(shop.system()), messages=messages))

    model, saver = ChatAnthropic(model=CLAUDE, base_url=url, api_key="none", max_tokens=500), InMemorySaver()
    middleware = [prepare] + [AnthropicPromptCachingMiddleware()] * (shop.mistake != "markers")
    for customer, question in shop.questions():
        agent = create_agent(model, shop.functions(), middleware=middleware, checkpointer=saver)
        agent.invoke({"messages": [{"role": "user", "content": question}]}, {"configurable": {"thread_id": customer}})


def pydantic_ai(url, shop):
    import anyio
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    def is_question(message):
        return any(part.part_kind == "user-prompt" for part in message.parts)

    async def main():
        model = AnthropicModel(CLAUDE, provider=AnthropicProvider(base_url=url, api_key="none"))
        caching = {"anthropic_cache": True, "anthropic_cache_instructions": True} if shop.mistake != "markers" else {}
        histories = {customer: [] for customer in CUSTOMERS}
        for customer, question in shop.questions():
            agent = Agent(model, instructions=shop.system(), tools=shop.functions(), model_settings=caching)
            past = histories[customer]
            if shop.mistake == "trimming" and past:
                past = past[max(place for place, message in enumerate(past) if is_question(message)) :]
            histories[customer] = (await agent.run(question, message_history=past)).all_messages()

    anyio.run(main)
