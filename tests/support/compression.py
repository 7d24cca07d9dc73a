"""A conversation that grows until real Hermes compresses it."""

import uuid

from tests.support.model import SUMMARY, call, say, script

MAX_TURNS = 16


def converse_through_a_compression(hermes, ask):
    """`ask` takes the arguments of `hermes_chat`, and gives the ended task."""
    model, key = hermes.model, uuid.uuid4().hex
    before, model.counts_tokens = model.summaries, True
    small = {"provider": "custom", "default": "scripted", "base_url": model.url, "context_length": 64000}
    with hermes.configured(model=small, compression={"protect_last_n": 2}):
        for _ in range(MAX_TURNS):
            long = f"{script(call('terminal', command='true'), say('Noted.'))} {'filler ' * 4000}"
            assert ask(message=long, conversation_key=key)["result"] == "Noted."
            if model.summaries > before:
                break
        model.counts_tokens = False
        assert model.summaries > before, "Hermes never compressed."
        later = script(say("Still here."))
        assert ask(message=later, conversation_key=key)["result"] == "Still here."
    assert SUMMARY in str(model.turns(later)[0].history)
