"""Python Salt as the other reader and writer, and as the reference, for the integration tests.

    SALT_VENV/bin/python peer.py COMMAND [ARGUMENT...]

Each command prints one JSON document.
"""

import ast
import datetime
import json
import pathlib
import random
import re
import sys

import msgpack
import salt.cache
import salt.config
import salt.loader
import salt.utils.args
import salt.version

import fleet
import targeting_cases

IS_3008 = salt.version.__saltstack_version__.major >= 3008

VALUES = {
    "scalars": [None, True, 0, -1, 2**63, 1.0, 1e21, 1.5e-7, "", "é 東", "it's", 'a"b'],
    "keys": {"z": 1, "B": 2, "a": {80: "http", 443: "https"}, "mixed": {1.5: 0, None: 1, "x": 2, True: 3}},
    "empty": {"list": [], "map": {}, "text": "", "in_list": [[], {}, ""]},
    "nesting": {"l": [True, None, [3, [4]], {"k": "v", "l": [{"m": 1}]}, "m1\nm2"]},
    "lines": {"z": "one\n\ntwo\n", "crlf": "a\r\nb", "tab": "a\tb", "last": "ends with space "},
    "lookalikes": ["yes", "1", "1.0", "0644", "12:30", "2024-01-02", "~", "null", "=", "<<", "- a", "a: b", "#"],
    "long": {"words": "word " * 40, "unbroken": "x" * 200, "k" * 140: 1},
    "wide": [f"web{n}.example.com" for n in range(9)] + [{"b": list(range(40)), "a": 1}],
    "floats": [float("inf"), float("-inf"), float("nan"), 22.04, -0.0],
    "text": "first\nsecond\n",
    "number": 7,
    "none": None,
    "nothing": {},
    "no_items": [],
}
# Salt's nested outputter drops these, so they are compared through the others.
BINARY_VALUES = {"blob": {"raw": b"\xff\x00" * 40, "when": datetime.datetime(2020, 1, 2, 3, 4, 5, 6), "text": "é"}}


def open_cache(config_dir):
    return salt.cache.factory(salt.config.master_config(f"{config_dir}/master"))


def fill(config_dir, count):
    """Store a synthetic fleet as this Salt's master would, and return the ids."""
    cache, ids = open_cache(config_dir), []
    for id_, grains, pillar, mine in (fleet.minion(n, "0") for n in range(int(count))):
        ids.append(id_)
        if IS_3008:
            for bank, data in (("grains", grains), ("pillar", pillar), ("mine", mine)):
                cache.store(bank, id_, data)
        else:
            cache.store(f"minions/{id_}", "data", {"grains": grains, "pillar": pillar})
            cache.store(f"minions/{id_}", "mine", mine)
    return ids


def call(config_dir, *calls):
    """Apply each ('method', arguments...) literal to the cache, and return each result's repr."""
    cache, results = open_cache(config_dir), []
    for method, *arguments in map(ast.literal_eval, calls):
        result = getattr(cache, method)(*arguments)
        results.append(repr(sorted(result) if method == "list" else result))
    return results


def outputs(config_dir):
    """Store awkward values, and return what each outputter prints for each."""
    cache, cases = open_cache(config_dir), []
    flags = {
        "--out=nested": {},
        "--out=nested --force-color": {"color": True},
        "--out=json": {},
        "--out=json --out-indent=-1": {"output_indent": -1},
        "--out=json --out-indent=0": {"output_indent": 0},
        "--out=yaml": {},
        "--out=yaml --out-indent=4": {"output_indent": 4},
        "--out=yaml --out-indent=-1": {"output_indent": -1},
        "--out=txt": {},
        "--out=raw": {},
    }
    values = {**VALUES, **BINARY_VALUES, "grains": fleet.minion(0, "0")[1]}
    for key, value in values.items():
        cache.store("values", key, value)
    for words, settings in flags.items():
        name = words.split()[0].removeprefix("--out=")
        opts = {k: v for k, v in salt.config.DEFAULT_MASTER_OPTS.items() if k != "output_indent"}
        outputter = salt.loader.outputters({**opts, "color": False, **settings})[name]
        for key, value in values.items():
            if name != "nested" or key not in BINARY_VALUES:
                text = outputter(value).rstrip()
                cases.append({"key": key, "flags": words, "prints": text and text + "\n"})
    return cases


def words(seed):
    """Random command-line words, each with the repr of what Salt makes of it."""
    r = random.Random(seed)
    pieces = [*"0011589__..::--+ex", "0x", "0b", "e+", "inf", "nan", "yes", "No", "null", "~", "None", "a", " ", "é"]
    phrases = ["[{}]", "[{}, {}]", "{{a: {}}}", "'{}'", '"{}"', "{} #c", "{}: {}", "k={}", "{}={}"]
    cases = {}
    while len(cases) < 6000:
        scalars = ["".join(r.choices(pieces, k=r.randrange(1, 6))) for _ in range(2)]
        # YAML 1.1 and 1.2 disagree about stray indicators inside brackets.
        is_tame = all(s[0] not in ":- " and s[-1] not in ": " and " " not in s for s in scalars)
        word = r.choice(phrases).format(*scalars) if is_tame and r.random() < 0.3 else scalars[0]
        if re.search(r"0[bx]?_", word):  # Salt's loader crashes on numbers with no digit left
            continue
        name, value = salt.utils.args.parse_kwarg(word)
        cases[word] = [name, repr(salt.utils.args.yamlify_arg(value if name else word))]
    return [[word, *answer] for word, answer in cases.items()]


def quirky_targets(directory, seed):
    """Write reference answers for dense random targets over tiny, self-similar minions."""
    r = random.Random(seed)
    names = ["a", "b", "A", "0", "1", "-1", "*", "a:b", "", "ab"]

    def value(depth):
        kind = r.random() if depth else 0
        if kind < 0.4:
            return r.choice([*names, 0, 1, 1.0, True, None, "a\n", "a b", "é"])
        if kind < 0.65:
            return [value(depth - 1) for _ in range(r.randrange(4))]
        return {r.choice([*names, 0, 1, True, None, 1.5]): value(depth - 1) for _ in range(r.randrange(4))}

    def record():
        return {"x": 0, **{name: value(3) for name in r.sample(names, 4)}}

    ids = [
        "a",
        "b",
        "aa",
        "ab",
        "aab",
        "abab",
        "ba",
        "A",
        "Ab",
        "a,b",
        "a-b",
        "a b",
        "a.b",
        "a1",
        "1",
        "é",
        "[a]",
        "!",
        "^",
        "a]",
    ]
    minions = [(id_, record(), record()) for id_ in ids]
    salt_matchers = targeting_cases.Salt(minions)
    regex = [
        *"aaabb..*+?|^$)))(([]-1{},",
        "(?:",
        "(?i)",
        "(?=",
        "(?!",
        "(?<=",
        "(?<!",
        "(?>",
        "(?P<n>",
        "(?P=n)",
        "(?(1)",
        "(?x)",
        " ",
        "{2}",
        "{1,}",
        "{,2}",
        "[^a]",
        "[a-b]",
        *(f"\\{c}" for c in "wWdDsbBAZ1.é"),
    ]

    def some(pieces, most, joiner=""):
        return joiner.join(r.choices(pieces, k=r.randrange(1, most + 1)))

    def path(extra):
        return r.choice(names) + ":" + some([*names, "*", "*", "True", "None", "1.5", "1.0", *extra], 3, ":")

    makers = [
        ("glob", lambda: some("aab*?[[]]!^-,", 6)),
        ("list", lambda: some("aab,,", 5)),
        ("pcre", lambda: some(regex, 6)),
        ("pcre", lambda: some(regex, 4)),
        ("grain", lambda: path(["a*", "?", "[!a]", "*1*", "{*", "[[]*"])),
        ("grain", lambda: path([])),
        ("pillar_exact", lambda: path([])),
        ("compound", lambda: "G|@" + some([*names, "*:a", "0:a"], 3, "|") + "|" + r.choice(["a", "*", "1"])),
        ("compound", lambda: some(["a*", "*b", "G@a:*", "I@b:a", "and", "or", "not", "not", "(", ")"], 7, " ")),
    ]
    directory = pathlib.Path(directory)
    (directory / "fleet.msgpack").write_bytes(
        msgpack.packb([dict(zip(("id", "grains", "pillar"), m)) for m in minions])
    )
    (directory / "nodegroups.json").write_text("{}")
    cases = {(kind, make()) for _ in range(700) for kind, make in makers}
    lines = [json.dumps({"type": k, "target": t, "selects": salt_matchers.answer(k, t)}) for k, t in sorted(cases)]
    (directory / "cases.jsonl").write_text("\n".join(lines))
    return len(lines)


if __name__ == "__main__":
    command = {f.__name__: f for f in (fill, call, outputs, words, quirky_targets)}[sys.argv[1]]
    json.dump(command(*sys.argv[2:]), sys.stdout)
