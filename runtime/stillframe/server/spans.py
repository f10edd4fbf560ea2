"""OpenTelemetry spans, by the GenAI conventions. They carry names and counts, and never what was said."""

from collections.abc import Awaitable, Callable, Mapping

from opentelemetry import propagate, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, TracerProvider

from stillframe_actors.ports.profile import Profile
from stillframe_actors.ports.store import SessionKey
from stillframe_actors.values.events import Event, Rebuilt, RequestFinished, ToolFinished, ToolStarted, TurnFinished
from stillframe_actors.values.receipts import Receipt, Usage

UNNAMED_AGENT = "stillframe"


class Spans:
    def __init__(self, provider: TracerProvider | None) -> None:
        self._tracer = trace.get_tracer("stillframe", tracer_provider=provider)

    async def turn(
        self,
        headers: Mapping[str, str],
        profile: Profile,
        session_id: str | None,
        find_agent: Callable[[], Awaitable[str | None]],
    ) -> "TurnTrace | None":
        """Start a turn's span, or return None if nobody is recording. `find_agent` is called only if someone is."""
        # A host's own instrumentation has already continued the caller's trace, and its span is the nearer parent.
        remote = "traceparent" in headers and not trace.get_current_span().get_span_context().is_valid
        attributes = {**_common("invoke_agent", session_id), "gen_ai.agent.name": UNNAMED_AGENT}
        parent = propagate.extract(headers) if remote else None
        span = self._tracer.start_span(f"invoke_agent {UNNAMED_AGENT}", parent, attributes=attributes)
        if not span.is_recording():
            return None
        settings = await profile.settings()
        if settings.loaded.agents and (agent := await find_agent()) and agent in settings.loaded.agents:
            settings = settings.loaded.agents[agent]
            span.update_name(f"invoke_agent {agent}")
            span.set_attribute("gen_ai.agent.name", agent)
        provider = {"gen_ai.provider.name": settings.model.provider or "custom"}
        span.set_attributes(provider)
        return TurnTrace(self._tracer, span, _common("chat", session_id) | provider)

    def observe(self, session: SessionKey, event: Event) -> None:
        """Trace a summary or a review. They belong to no HTTP request, so each is a trace of its own."""
        if isinstance(event, RequestFinished) and event.receipt.purpose != "turn":
            _chat_span(self._tracer, Context(), _common("chat", session.id), event.receipt)


class TurnTrace:
    def __init__(self, tracer: Tracer, span: Span, chat: dict[str, str]) -> None:
        self._tracer, self._span, self._chat = tracer, span, chat
        self._context = trace.set_span_in_context(span)
        self._tools: dict[str, Span] = {}

    def note(self, event: Event) -> None:
        match event:
            case RequestFinished(receipt):
                _chat_span(self._tracer, self._context, self._chat, receipt)
            case ToolStarted(call_id, name):
                attributes = {
                    "gen_ai.operation.name": "execute_tool",
                    "gen_ai.tool.name": name,
                    "gen_ai.tool.call.id": call_id,
                }
                span = self._tracer.start_span(f"execute_tool {name}", self._context, attributes=attributes)
                self._tools[call_id] = span
            case ToolFinished() if event.call_id in self._tools:
                _end(self._tools.pop(event.call_id), "tool_error" if event.is_error else None)
            case Rebuilt():
                self._span.add_event("stillframe.rebuilt", {"generation": event.generation, "trigger": event.trigger})
            case TurnFinished(reply):
                self._span.set_attributes(_usage(reply.usage))
                self._span.set_attribute("gen_ai.response.finish_reasons", [reply.stop_reason])

    def end(self, error: Exception | None) -> None:
        for span in self._tools.values():
            _end(span, "cancelled")
        _end(self._span, type(error).__name__ if error else None)


def _common(operation: str, session_id: str | None) -> dict[str, str]:
    return {"gen_ai.operation.name": operation, **({"gen_ai.conversation.id": session_id} if session_id else {})}


def _chat_span(tracer: Tracer, parent: Context, common: dict[str, str], receipt: Receipt) -> None:
    start = int(receipt.at * 1e9)
    span = tracer.start_span(f"chat {receipt.model}", parent, SpanKind.CLIENT, common, start_time=start)
    span.set_attributes(
        {
            "gen_ai.request.model": receipt.model,
            **_usage(receipt.usage),
            "stillframe.purpose": receipt.purpose,
            "stillframe.generation": receipt.generation,
            "stillframe.stale": receipt.stale,
            "stillframe.cache": receipt.cache,
            **({"stillframe.miss_cause": receipt.miss_cause} if receipt.miss_cause else {}),
        }
    )
    _end(span, "ProviderError" if receipt.error else None, start + int(receipt.seconds * 1e9))


def _usage(usage: Usage) -> dict[str, int]:
    figures = {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
    }
    return {name: figure for name, figure in figures.items() if figure is not None}


def _end(span: Span, error: str | None, at: int | None = None) -> None:
    if error:
        span.set_attribute("error.type", error)
        span.set_status(StatusCode.ERROR)
    span.end(at)
