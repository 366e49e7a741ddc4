"""A worker that notes its health and each step that it handles. A step named "bad" fails."""

from rig import keep_noting_health, note, transport

from headrace import App, channel


@channel
async def steps(batch: list[str]):
    if "bad" in batch:
        note("failed", *batch)
        raise ValueError("a bad step")
    note("handled", *batch)


app = App()
app.add(steps, transport=transport())
keep_noting_health(app)
app.run()
