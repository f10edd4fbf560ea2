"""The inspector on llama.cpp, whose cache figures and summary are real."""

from .support import SUMMARISE_ALL


def test_the_page_has_the_real_caches_figures_and_the_real_summary(site, page, llama):
    model = {"default": "smollm2", "base_url": llama, "temperature": 0, "max_tokens": 24}
    api = site(SUMMARISE_ALL | {"model": model, "memory": {"nudge_interval": 0}})
    first = api.turn("My cat is called Miso.")
    second = api.turn("What is my cat called?")
    read, prompt = second["usage"]["cache_read_tokens"], second["usage"]["input_tokens"]
    assert read >= first["usage"]["input_tokens"]

    page.open(api)
    assert "simulated" not in page.sees("#cache", "Warm", "hit", f"Read from cache {read:,}")
    page.sees("#timeline a", "hit", f"{read:,} of {prompt:,} cached")
    page.sees(".message.assistant", " ".join(second["text"].split()))
    page.click("#compress")
    page.sees("#outcome", "4 messages summarised")
    written = api.client.get("/v1/sessions/s/layers").json()["summary"].partition("\n")[2].split()
    assert written
    page.sees("#summary", " ".join(written))
    page.sees("#timeline a", "summary", "hit")
