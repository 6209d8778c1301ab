import copy
import math
import random

import numpy as np
import pytest
import tiny
import torch
from peft import PromptTuningConfig, TrainableTokensConfig, get_peft_model
from tiny import PAIRS

import concept_select as cs
from concept_select.lm import kernels, local, packed
from concept_select.lm.packing import Scored
from concept_select.lm.protocol import Request
from concept_select.prompts import Prompt

CHAT = "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}\n{% endfor %}<|turn|>assistant\n"


def test_a_narrow_model_screens_in_int8_only_when_asked(monkeypatch):
    monkeypatch.setattr(kernels, "supported", lambda device: ["float32", "int8"])
    models = [cs.load_model(tiny.model(), tiny.tokenizer(), fast=fast) for fast in (None, "int8")]
    assert [lm.screening for lm in models] == ["float32", "int8"]


@pytest.mark.parametrize("family", tiny.PACKED | tiny.PADDED)
def test_s1_s7_scores_equal_plain_passes_and_the_model_is_untouched(family, monkeypatch):
    monkeypatch.setitem(packed.CHUNK, "cpu", 64)
    model, tokenizer = tiny.model(family), tiny.tokenizer()
    weights, state = copy.deepcopy(model.state_dict()), tokenizer.backend_tokenizer.to_str()
    lm = cs.load_model(model, tokenizer, fast="float32")
    assert (lm.parts is not None) == (family in tiny.PACKED)
    expected = [tiny.plain_text(lm, *pair) for pair in PAIRS]
    model.train()
    assert lm.loglikelihood(PAIRS) == pytest.approx(expected, abs=2e-3)
    for _ in range(2):  # the second time after the kept prefix
        assert lm.loglikelihood(PAIRS[:3]) == pytest.approx(expected[:3], abs=2e-3)
    assert lm.loglikelihood(PAIRS[3:4]) == pytest.approx(expected[3:4], abs=2e-3)
    cs.learn(cs.load_task(tiny.rows(20), format="plain"), model=lm, steps=1)
    assert model.training and all(p.grad is None and p.requires_grad for p in model.parameters())
    assert all(torch.equal(value, weights[name]) for name, value in model.state_dict().items())
    assert tokenizer.backend_tokenizer.to_str() == state


@pytest.mark.parametrize("name", ["gpt2", "HuggingFaceTB/SmolLM2-135M"])
def test_s1_real_models_equal_plain_passes(name):
    lm = cs.load_model(name)
    pairs = [*PAIRS, ("word " * 299 + "end", " of it")]
    assert lm.parts and lm.loglikelihood(pairs) == pytest.approx(
        [tiny.plain_text(lm, *pair) for pair in pairs], abs=2e-3
    )


@pytest.mark.parametrize("seed", range(8))
def test_random_forests_equal_plain_passes(lm, seed, monkeypatch):
    monkeypatch.setattr(local, "_SLICE_FLOP", 2 * lm.parameters * 150)
    generator = random.Random(seed)
    trunk = tuple(generator.choices(range(600), k=generator.choice([0, 3, 70])))
    branches = [trunk + tuple(generator.choices(range(3), k=generator.randint(2, 30))) for _ in range(25)]
    sequences = [Scored(ids, generator.randint(1, len(ids) - max(1, len(trunk)))) for ids in branches]
    expected = [tiny.plain(lm.model, ids[:-count], ids[-count:]) for ids, count in sequences]
    assert lm.run(sequences, None, work=cs.Work()) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("precision", kernels.supported(torch.device("cpu"))[1:])
def test_low_precision_keeps_the_margins_of_the_narrowest_model_that_takes_it(gpt2, precision):
    model = cs.load_model("gpt2-medium") if precision == "int8" else gpt2
    lm, rows = cs.load_model(model.model, model.encoder.tokenizer, fast=precision), cs.load_task("demo").pool
    # Rows share their prompt's error, so one prompt would be one draw.
    heads = ["".join(f"{row.text}\nType: {row.label}\n\n" for row in rows[first::12]) for first in range(8)]
    asked = [
        [(f"{head}{row.text}\nType:", label) for row in rows[:30:2] for label in (" account", " billing")]
        for head in heads
    ]
    exact, fast = (
        np.diff(np.reshape([lm.loglikelihood(pairs, fast=fast) for pairs in asked], (len(heads), -1, 2)))
        for fast in (False, True)
    )
    assert 0 < np.abs(fast - exact).mean() < 0.25 * exact.std(1).mean()


@pytest.mark.parametrize("family", ["llama", "neox", "opt-350m"])
def test_the_fast_path_serves_every_family(family):
    lm = cs.load_model(tiny.model(family), tiny.tokenizer())
    assert lm.loglikelihood(PAIRS, fast=True) == pytest.approx(lm.loglikelihood(PAIRS), rel=0.03)


def test_a_large_model_learns_and_scores_in_float32_from_one_packed_copy(monkeypatch):
    monkeypatch.setattr("concept_select.lm.local._SMALL", 0)
    lm = cs.load_model(tiny.model(), tiny.tokenizer(), fast="float32")
    assert lm.for_learning().engine("float32") is lm.engine("float32")


def test_s2_one_rule_for_awkward_contexts(lm):
    found = lm.loglikelihood([("It was ", "good"), ("It was go", "od"), ("", "good"), (" ", "good")])
    encode = lm.encoder.tokenizer.encode
    expected = [tiny.plain_text(lm, "It was", " good"), tiny.plain_text(lm, "It was go", "od")]
    expected += [tiny.plain(lm.model, [0], encode(target)) for target in ("good", " good")]
    assert found == pytest.approx(expected, abs=2e-3) and all(-math.inf < each < 0 for each in found)
    assert lm.loglikelihood([]) == []
    with pytest.raises(cs.InputError, match="empty"):
        lm.loglikelihood([("It was", "")])
    with pytest.raises(cs.InputError, match="at most 512"):
        lm.loglikelihood([("word " * 600, "end")])


@pytest.mark.parametrize("metaspace", [False, True])
def test_s4_one_start_token_at_the_front(metaspace):
    tokenizer = tiny.tokenizer(start=True, metaspace=metaspace)
    lm = cs.load_model(tiny.model("llama"), tokenizer)
    prompt = Prompt("my card is", (("the box is", " bad"), ("the app is", " good")), "Sort these.", " ")
    ((ids, count),) = lm.encode([Request(prompt, " good")])
    assert list(ids) == tokenizer.encode(prompt.text() + " good") and ids[0] == 1 and ids.count(1) == 1
    assert lm.with_prefix(torch.zeros(2, 32)).prompt_ids(prompt) == (1, 640, 641, *ids[1:-count])


def test_s5_special_tokens_in_text_stay_text(lm):
    text = "a <|endoftext|> {x} {{x}} <|turn|> <concept_0>"
    ids = lm.prompt_ids(Prompt(text))
    assert min(ids) > 2 and max(ids) < 600 and lm.encoder.tokenizer.decode(ids) == text


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (
            CHAT,
            "<s><|turn|>system\nSort.\n<|turn|>user\nx\n<|turn|>assistant\nbad\n<|turn|>user\ny "
            "<|turn|>\n<|turn|>assistant\ngood",
        ),
        (CHAT + "<think>\n{{ '' }}", "assistant\n<think>\n\n</think>\n\ngood"),
        ("{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + CHAT, "user\nSort.\n\nx\n"),
    ],
)
def test_chat_turns_have_no_stray_space_and_no_open_thought(template, expected):
    tokenizer = copy.deepcopy(tiny.tokenizer(start=True))
    tokenizer.chat_template = template.replace("assistant\n", "assistant{{ '\\n' }}").replace(
        "<think>\n", "<think>{{ '\\n' }}"
    )
    lm = cs.load_model(tiny.model("llama"), tokenizer)
    ((ids, _),) = lm.encode([Request(Prompt("y <|turn|>", (("x", " bad"),), "Sort.", "\n\n", turns=True), " good")])
    assert expected in tokenizer.decode(ids) and ids.count(1) == 1
    assert ids.count(2) == tokenizer.decode(ids).count("<|turn|>") - 1


def test_a_real_chat_template_gives_its_own_tokens():
    lm = cs.load_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    prompt = Prompt("Where is it?\nType:", (("Refund me\nType:", " billing"),), "", "\n\n", turns=True)
    expected = lm.encoder.tokenizer.apply_chat_template(
        prompt.messages(), add_generation_prompt=True, split_special_tokens=False
    )
    assert list(lm.prompt_ids(prompt)) == expected["input_ids"]


@pytest.mark.parametrize("family", ["gpt2", "llama-biased", "qwen3", "neox", "opt-350m", "mistral-window"])
def test_the_gradient_equals_pefts(family, monkeypatch):
    """Trainable tokens where the head is tied, since the new rows join it, and prompt tuning where it is not."""
    monkeypatch.setitem(packed.CHUNK, "cpu", 64)
    lm = cs.load_model(tiny.model(family), tiny.tokenizer(), fast="float32")
    theta = 0.2 * torch.randn(3, lm.embeddings.shape[1])
    sequences = lm.with_prefix(theta).encode([Request(Prompt(context), target) for context, target in PAIRS])
    loss, gradient = lm.gradient(sequences, theta)

    base = copy.deepcopy(lm.model)
    if lm.tied:
        base.resize_token_embeddings(643, mean_resizing=False)
        base.get_input_embeddings().weight.data[640:] = theta
    config = (
        TrainableTokensConfig(token_indices=[640, 641, 642])
        if lm.tied
        else PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
    )
    peer = get_peft_model(base, config).eval()
    (trained,) = {parameter for parameter in peer.parameters() if parameter.requires_grad}
    trained.data.copy_(theta)
    total = 0
    for ids, count in sequences:
        logits = peer(input_ids=torch.tensor([ids if lm.tied else ids[3:]])).logits[0, -count - 1 : -1]
        total += torch.nn.functional.cross_entropy(logits, torch.tensor(ids[-count:]), reduction="sum")
    expected = total / sum(count for _, count in sequences)
    assert loss == pytest.approx(expected.item(), abs=1e-4)
    torch.testing.assert_close(gradient, torch.autograd.grad(expected, trained)[0], atol=1e-5, rtol=1e-3)


def test_generation_equals_greedy_decoding(lm):
    prompts = [Prompt("Where is my"), Prompt("The parcel came late and the box was")]
    tokenizer, expected = lm.encoder.tokenizer, []
    for prompt in prompts:
        ids = tokenizer.encode(prompt.query)
        for _ in range(6):
            ids.append(int(lm.model(torch.tensor([ids])).logits[0, -1].argmax()))
        expected.append(tokenizer.decode(ids[-6:]).strip())
    assert lm.generate(prompts, limit=6, stop="", work=cs.Work()) == expected


def test_a_repositorys_code_never_runs_unasked(tmp_path):
    tiny.tokenizer().save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(
        '{"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}'
    )
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(cs.InputError, match="--trust-remote-code"):
        cs.load_model(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@pytest.mark.parametrize("embeddings", ["cpu", "disk"])
def test_a_model_with_offloaded_weights_is_the_same_model(family, embeddings, task, tmp_path):
    whole = cs.load_model(tiny.model(family), tiny.tokenizer(), fast="float32")
    whole.model.save_pretrained(tmp_path / "model")
    places = {name: "disk" for name, module in whole.model.named_modules() if not list(module.children())}
    places |= {name: embeddings for name in places if name.endswith(("wte", "embed_tokens", "lm_head"))}
    model = type(whole.model).from_pretrained(tmp_path / "model", device_map=places, offload_folder=tmp_path / "disk")
    assert any(parameter.is_meta for parameter in model.parameters())
    for _ in range(2):  # the second time after its weights have come and gone
        spread = cs.load_model(model, tiny.tokenizer())
        assert (spread.fingerprint, spread.tied) == (whole.fingerprint, whole.tied)
        assert spread.loglikelihood(PAIRS) == pytest.approx(whole.loglikelihood(PAIRS), abs=2e-3)
    said = [each.generate([Prompt("Where is my")], limit=4, stop="", work=cs.Work()) for each in (spread, whole)]
    assert said[0] == said[1]
    np.testing.assert_allclose(*(cs.learn(task, model=each, steps=3).embeddings for each in (spread, whole)), atol=1e-3)


@pytest.mark.parametrize("family", tiny.PACKED)
def test_torchs_own_kernels_give_the_same_scores_and_concept(family, task, monkeypatch):
    """They serve GPUs, and CPUs without AVX2."""
    usual, plain = (cs.load_model(tiny.model(family), tiny.tokenizer(), fast="float32") for _ in range(2))
    expected = cs.learn(task, model=usual, steps=2).embeddings
    monkeypatch.setattr(kernels.onednn, "serves", lambda _: False)
    assert plain.loglikelihood(PAIRS) == pytest.approx([tiny.plain_text(plain, *pair) for pair in PAIRS], abs=2e-3)
    np.testing.assert_allclose(cs.learn(task, model=plain, steps=2).embeddings, expected, atol=1e-3)
