import pytest
from hypothesis import given
from hypothesis import strategies as st

from capgate_server.text import MAX_READ_CHARS, clean, redact, safe

# Put together here, so that no file holds the shape of a secret.
FILL = "Fake0" * 8
JWT = ".".join(["ey" + "JhbGciOiJub25lIn0", "ey" + "JzdWIiOiJhZGEifQ", FILL])
SECRETS = {
    **{f"slack {kind}": f"xox{kind}-123-{FILL}" for kind in "abcdeoprs"},
    "slack rotating": "xoxe." + f"xoxp-1-{FILL}",
    "slack app": "xapp" + f"-1-A1-{FILL}",
    **{f"aws {kind}": kind + "FAKE" * 4 for kind in ("AKIA", "ASIA")},
    **{f"github {kind}": f"gh{kind}_{FILL[:36]}" for kind in "pousr"},
    "github fine-grained": "github_pat" + f"_11_{FILL}",
    **{f"stripe {kind}": f"{kind}_{FILL}" for kind in ("sk_live", "sk_test", "rk_live", "whsec")},
    "jwt": JWT,
    "unsigned jwt": JWT.removesuffix(FILL),
}


def key_line(edge, kind="PRIVATE KEY"):
    return f"-----{edge} {kind}-----"


@pytest.mark.parametrize(
    "invisible",
    [
        pytest.param("\U000e0001\U000e0068\U000e0069\U000e007f", id="tags"),
        pytest.param("\U000e0100\U000e01ef", id="selectors that spell bytes"),
        pytest.param("\u202a\u202b\u202c\u202d\u202e", id="overrides"),
        pytest.param("\u2066\u2067\u2068\u2069\u200e\u200f\u061c", id="isolates and marks"),
        pytest.param("\x00\x07\x08\r\x1b\x7f\x85\x9b", id="controls"),
        pytest.param("\u200b\u2060\u2062\ufeff\xad", id="zero width"),
        pytest.param("\u3164\u115f\u17b4\U0001bca0", id="fillers"),
    ],
)
@pytest.mark.parametrize("letter", ["a", "é"])
def test_invisible_characters_are_removed(invisible, letter):
    for each in (invisible, *invisible):
        assert clean(f"{letter}{each}{letter}") == letter * 2


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("two\nlines\tand a tab", id="layout"),
        pytest.param("👩\u200d👩\u200d👧", id="family"),
        pytest.param("❤\ufe0f\u200d🔥 ok", id="selector then joiner"),
        pytest.param("step 1\ufe0f\u20e3", id="keycap"),
        pytest.param("\u0645\u06cc\u200c\u0631\u0648\u0645", id="persian"),
        pytest.param("क्\u200dष", id="devanagari"),
        pytest.param("\u182d\u180b\u1820", id="mongolian"),
        pytest.param("e\u0301 שלום 你好", id="accents and scripts"),
    ],
)
def test_what_scripts_and_emoji_need_is_kept(text):
    assert clean(text) == text


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        ("🙂" + "\u200d\u200c" * 50, "🙂\u200d\u200c"),
        ("🙂" + "\ufe01\u200b" * 50, "🙂\ufe01\ufe01"),
        ("\u200do\ufe03\ufe09k\u200c", "ok"),
    ],
    ids=["a long run", "a run in disguise", "among ascii"],
)
def test_joiners_that_join_nothing_are_removed(text, cleaned):
    assert clean(text) == cleaned


def test_lone_surrogates_are_repaired():
    assert clean("a\ud83d b\udc00") == "a\ufffd b\ufffd"


@given(st.text(st.characters() | st.sampled_from("a\u200d\ufe0f\u200b\ud800\x1b")))
def test_cleaned_text_is_valid_utf8_and_stays_clean(text):
    cleaned = clean(text)
    assert clean(cleaned.encode().decode()) == cleaned


@pytest.mark.parametrize("name", SECRETS)
def test_a_secret_is_redacted_wherever_it_stands(name):
    for around in ("{}", "use {} now", "KEY={}\n", '"{}"', "`{}`", "https://a.example/?k={}&b=1"):
        assert redact(around.format(SECRETS[name])) == around.format("[redacted]")


@pytest.mark.parametrize(
    ("around", "secret"),
    [
        ("postgres://ada:{}@db.example:5432/app", "hunter2"),
        ("redis://:{}@cache.example", "hunter2"),
        ("https://ada:{}@a.example/x", "p@ss:w0rd"),
        ("https://ada:{}@a.example", "1234"),
        ("aws_secret_access_key = {}", FILL),
        ('"SecretAccessKey": "{}"', FILL),
        ("*Secret access key:* `{}`", FILL),
        ("https://hooks.slack.com/" + "services/{}", f"T1/B1/{FILL}"),
    ],
)
def test_only_the_secret_part_is_redacted(around, secret):
    assert redact(around.format(secret)) == around.format("[redacted]")


@pytest.mark.parametrize(
    "kind", ["PRIVATE KEY", "RSA PRIVATE KEY", "OPENSSH PRIVATE KEY", "PGP PRIVATE KEY BLOCK"]
)
def test_a_private_key_is_redacted_to_its_end_or_the_texts(kind):
    opened = f"{key_line('BEGIN', kind)}\n{FILL}\n{FILL}\n"
    assert redact(f"here: {opened}{key_line('END', kind)} enjoy") == "here: [redacted] enjoy"
    assert redact(f"here: {opened}") == "here: [redacted]"


@pytest.mark.parametrize(
    "text",
    [
        "a bot token starts with xoxb- and a user's with xoxp-",
        "xoxo-see-you-tomorrow",
        "AKIA" + "FAKE" * 3,
        "EURASIA" + "FAKE" * 4,
        "ghp_short",
        "task_live_notifications",
        f"pk_live_{FILL}",
        "surveyJsonData.pages.length",
        JWT.partition(".")[0],
        "commit " + "0a1b" * 10,
        "secret_access_key = <ask Ada>",
        f"{key_line('BEGIN', 'PUBLIC KEY')}\n{FILL}\n{key_line('END', 'PUBLIC KEY')}",
        "https://a.example:8443/@ada",
        "https://a.example:8443?to=ada@a.example",
        "ssh://git@a.example:22/app",
        '{"site":"https://a.example","owner":"ada@a.example"}',
        '{"site":"https://a.example:8443","owner":"ada@a.example"}',
    ],
)
def test_a_near_miss_is_left_alone(text):
    assert redact(text) == text


@pytest.mark.parametrize("invisible", ["\u200b", "\u200d", "\U000e0041"])
def test_an_invisible_character_does_not_shield_a_secret(invisible):
    assert safe(invisible.join(SECRETS["aws AKIA"])) == "[redacted]"


def test_the_cut_leaves_no_part_of_a_secret():
    assert safe(f"key {SECRETS['aws AKIA']} and more", 14) == "key [redacted]"


@pytest.mark.parametrize("overhang", range(0, 30, 3))
def test_the_end_of_what_is_read_never_splits_a_secret(overhang):
    padding = "\u200b" * (MAX_READ_CHARS - overhang - len("see "))
    assert safe(f"{padding}see postgres://ada:hunter2-hunter2@db.example/app").strip() == "see"
