"""Reading and validating study files."""

import pytest

from gym_asteroid_dodge.storage.files import parse_yaml
from gym_asteroid_dodge.studies import run_study
from gym_asteroid_dodge.studies.definition import BENCHMARK_NAME, BUNDLED_STUDY_DIRECTORY, read_study
from gym_asteroid_dodge.training.identity import compute_digest
from tests.helpers import requires_train_extra
from tests.studies.helpers import METHOD, STUDY, write_study


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds", "seds", "seds: unknown key"),
        ("steps", "stesp", "variants.sarsa.stesp: unknown key"),
        ("2e4", "-5", "variants.sarsa.steps"),
        ("step_size", "stepsize", "stepsize"),
        ("1e-2", "-1", "step_size"),
        ("[1, 2]", "[1, 1]", "seeds must be unique, got 1"),
        ("still:", "sarsa:", "'sarsa' is repeated"),
        ("still:", "=cmd():", "variants.=cmd.*a name must have up to 60 letters"),
        ("agent: stay", "agent: breakout-q-table, steps: 10000001", "steps must be"),
        ("agent: stay", "agent: sty", "did you mean 'stay'"),
        ("agent: stay", "agent: stay, steps: 5", "steps does not apply"),
        ("agent: stay", "agent: flat, settings: {paddle_width: 0}", "variants.still: paddle_width"),
        ("agent: stay", "agent: flat, hyperparams: {gamma: 2}", "gamma"),
        pytest.param(
            "agent: stay", "agent: flat, hyperparams: {gama: 1}", "did you mean 'gamma'", marks=requires_train_extra
        ),
        ("method:train", "method:trian", "does not define trian"),
        ("method:train", "nothing:train", "nothing.py does not exist"),
        ("agent: stay", "agent: ./mine", "write trained: ./mine"),
        ("agent: stay", "trained: flat", "'flat' does not exist.*write bundled:flat"),
        ("agent: stay", "trained: method.py", "is not a stored agent"),
        ("agent: stay", "trained: 'bundled:flat', seeds: [1, 2]", "got the single run"),
        ("agent: stay", "trained: 'bundled:flat', steps: 5", "steps does not apply"),
        ("agent: stay", "trained: 'bundled:flat', settings: {paddle_width: 0}", "variants.still: paddle_width"),
        ("agent: stay", "trained: 'bundled:flat', env_id: PaddleBreakout-v0", "expects different observations"),
        ("agent: stay", "agent: stay, trained: 'bundled:flat'", "exactly one of"),
        ("  still", "\tstill", "not valid YAML"),
    ],
)
def test_invalid_study_raises_before_any_run(study_path, old, new, message):
    study_path.write_text(STUDY.replace(old, new))
    with pytest.raises(ValueError, match=message):
        run_study(study_path, study_path.parent / "out")
    assert not (study_path.parent / "out").exists()


@requires_train_extra
@pytest.mark.parametrize(
    "name", sorted({path.stem for path in BUNDLED_STUDY_DIRECTORY.glob("*.yml")} - {BENCHMARK_NAME})
)
def test_bundled_study_is_valid(name):
    assert read_study(name).games


def test_read_study_accepts_bom_and_crlf(study_path):
    expected = read_study(study_path)
    study_path.write_bytes(STUDY.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_study(study_path) == expected


def test_numeric_variant_names_stay_text(tmp_path):
    variants = "{1.1: {agent: stay}, 1.10: {agent: stay, settings: {speeds: '(1, 3)'}}}"
    (tmp_path / "study.yml").write_text(f"{{seeds: [1], variants: {variants}, comparisons: {{2.0: [1.10, 1.1]}}}}")
    config = read_study(tmp_path / "study.yml").config
    assert list(config.variants) == ["1.1", "1.10"]
    assert config.comparisons == {"2.0": ["1.10", "1.1"]}


def test_numbers_are_decimal_and_keys_keep_their_type(tmp_path):
    (tmp_path / "method.py").write_text(METHOD)
    variant = "{function: 'method:train', arguments: {weights: {0: 1.5, '0': 2, no: 08}, at: 1:30, rate: .5e1}}"
    config = read_study(write_study(tmp_path, variant, "[007, 010, 011]")).config
    arguments = config.variants["one"].arguments
    assert config.seeds == [7, 10, 11]
    assert arguments == {"weights": {0: 1.5, "0": 2, "no": 8}, "at": "1:30", "rate": 5}
    assert compute_digest({0: 1}) != compute_digest({"0": 1}) != compute_digest(arguments)
    with pytest.raises(ValueError, match="the key 1 is repeated"):
        parse_yaml("{1: a, 01: b}", "text")


@pytest.mark.parametrize(
    ("text", "message"), [("[" + "1," * 500_000, "100,000 values"), ("- " * 500_000, "nested")], ids=["size", "depth"]
)
def test_yaml_limit_raises_before_parsing_finishes(text, message):
    with pytest.raises(ValueError, match=message):  # not the syntax error at the end of the text
        parse_yaml(text, "text")
