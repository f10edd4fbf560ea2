"""What the model is shown of a function's arguments, and how its JSON is read."""


def schema_of(request, name):
    return next(tool["function"]["parameters"] for tool in request.json["tools"] if tool["function"]["name"] == name)


async def test_properties_are_sent_in_their_declared_order_and_a_new_order_is_no_drift(start, provider):
    def after(amount: int = 0, zone: str = ""): ...

    def before(zone: str = "", amount: int = 0): ...

    after.__name__ = "before"
    async with start(tools=[before]) as runtime:
        await (await runtime.session("s")).send("Hi")
    first = provider.last
    assert list(schema_of(first, "before")["properties"]) == ["zone", "amount"]
    assert list(schema_of(first, "memory")["properties"]) == ["action", "target", "content", "old_text"]
    async with start(tools=[after]) as runtime:
        assert (await (await runtime.session("s")).send("Hi")).stale == []
    assert provider.last.extends(first)
