"""Write one SLS file for each seed, and the files that they import.

generate_templates.py DIR FIRST COUNT    writes DIR/KIND_SEED.sls, and prints each name

Each kind is a grammar. `<name>` stands for one of that rule's choices, which are separated by `;`.
Choices with fewer rules in them are preferred as the depth grows.
"""

import random
import re
import sys
from pathlib import Path

FILES = {
    "data.yaml": "l: &l [1, 2]\nm: {n: 1, l: *l}\n",
    "lib.jinja": """
        {%- import_yaml 'data.yaml' as t %}{% set l = [5] %}{% set m = {'n': 6, 'l': l} %}
        {%- macro add(x, to=l) %}{% do to.append(x) %}{{ to | length }}{% endmacro %}
        {%- macro fresh(to=[]) %}{% do to.append(0) %}{{ to }}{% endmacro -%}
    """,
    "user.jinja": "{% from 'lib.jinja' import l, m %}{% do l.append(9) %}{% set own = m %}",
    "change.jinja": "{% do l1.append(8) %}{% set l2 = [0] %}{% do m1.update(x=l2) %}",
    "show.jinja": "({{ a | d('-') }}{{ b | d('-') }}{% set c = 'i' %}{{ c }})",
    "names.jinja": "{% set a = 'A' %}{% set c = b | d('C') %}{% macro f() %}{{ a }}{{ b | d('-') }}{{ c }}{% endmacro %}",
    "outer.jinja": "{% from 'names.jinja' import a, f %}{% set b = a %}{% if 1 %}{% set c = 'O' %}{% endif %}",
}

# Every value has a known shape, so that nearly every template renders. `n` is a number, `l` a list of
# numbers, `m` a map with an `n` and an `l`, `t` a map with an `m` and an `l`, and `ls` and `ms` are lists.
SHARING = {
    "file": """
        {% import 'lib.jinja' as lib %}{% set passes = [] %}{% set l1 = [1, 2] %}{% set l2 = [3] %}
        {% set m1 = {'n': 1, 'l': l1} %}{% set m2 = {'l': [4], 'n': 2} %}{% set t1 = {'m': m1, 'l': l2} %}
        {% set t2 = {'m': {'n': 3, 'l': []}, 'l': [7]} %}{% set ls = [l1, [0]] %}{% set ms = [m1, m2] %}
        {% set ns = namespace(l=l2, m=m2) %}text: |⏎  .<tag><tag><tag><tag><tag><tag><tag><tag>⏎
        value: {{ [l1, l2, m1, m2, t1, t2, ls, ms, ns.l, ns.m, lib.l, lib.m, lib.t] | json(sort_keys=False) }}
    """,
    "tag": """
        <set>; <set>; <set>; <set>; {% do <change> %}; {% do <change> %}; {% do <change> %}; {% do <change> %};
        {% do <change> %}; {% set _ = <change> %}; {{ <any> }}; {{ <any> | yaml | tojson }}; {{ <test> }};
        {% if <test> %}<tag>{% else %}<tag>{% endif %}; {% with l1 = <l>, m1 = <m> %}<tag><tag>{% endwith %};
        {% for x in <numbers> %}<pass>{{ x }}<tag><tag>{{ loop.<progress> }}{% endfor %};
        {% for l1 in <ls> %}<pass><tag><tag>{% else %}none{% endfor %};
        {% for m1 in <ms> if <test> %}<pass><tag><tag>{% endfor %};
        {% for k, v in <m>.items() | list %}<pass>{% do <m>.update({k: v}) %}{% endfor %};
        {% macro f(l1, own=<m>) %}{% set m2 = own %}<tag><tag>{% endmacro %}{{ f(<l>) }}{{ f(<l>, <m>) }};
        {% macro g() %}{{ caller(<l>) }}{% endmacro %}{% call(l2) g() %}<tag><tag>{% endcall %};
        {{ lib.add(<n>) }}; {{ lib.add(<n>, <l>) }}; {{ lib.fresh() }}; {% include 'change.jinja' %};
        {% set out %}<tag><tag>{% endset %}{{ out }};
        {% set later = <numbers> %}{% do <change> %}{{ later | list }}{{ later | list }};
        {% set view = <m>.<view>() %}{% do <change> %}{{ view | list }}
    """,
    # Appending to a list in a loop over it would never end.
    "pass": "{% do passes.append(0) %}{% if passes | length > 8 %}{% break %}{% endif %}",
    "progress": "index; last; length; revindex; first; nextitem | d('-'); previtem | d('-')",
    "view": "keys; values; items",
    "set": """
        {% set l1 = <l> %}; {% set l2 = <l> %}; {% set m1 = <m> %}; {% set m2 = <m> %}; {% set t1 = <t> %};
        {% set t2 = <t> %}; {% set ls = <ls> %}; {% set ms = <ms> %}; {% set ns.l = <l> %}; {% set ns.m = <m> %};
        {% set l1, m2 = <l>, <m> %}; {% import 'lib.jinja' as lib <context> %}; {% import_yaml 'data.yaml' as t2 %};
        {% from 'lib.jinja' import l as l2, m as m2 <context> %}; {% from 'user.jinja' import own as m1 <context> %};
        {% load_yaml as t1 %}{{ <t> | <format> }}{% endload %}
    """,
    "format": "yaml; json; yaml(False)",
    "context": "with context; without context; {blank}",
    "change": """
        <l>.append(<n>); <l>.append(<n>); <l>.extend(<l>[:3]); <l>.insert(<n>, <n>); <l>.sort(); <l>.reverse();
        <l>.clear(); <m>.update({'n': <n>}); <m>.update(l=<l>); <m>.update(<m>); <m>.setdefault('x', <l>);
        <m>.pop('x', 0); <t>.update(m=<m>); <t>.update(<t>); <ls>.append(<l>); <ms>.insert(0, <m>); <t>
    """,
    "any": "<n>; <l>; <m>; <t>; <ls>; <ms>",
    "test": "<l>; <l> == <l>; <l> is sameas(<l>); <m> is sameas(<m>); <m> == <m>; <l> in <ls>; <n> in <l>; 'x' in <m>",
    "n": "0; 1; 2; 7; -1; <m>.n; (<l> | length); (<l> | sum); (<l> | first | d(0))",
    "numbers": """
        <l>; <l>; <l> | select('odd'); <l> | map('abs'); <l> | reverse; <ms> | map(attribute='n'); <l> | reject
    """,
    "l": """
        l1; l2; l1; l2; ns.l; lib.l; []; [<n>, <n>]; <m>.l; <t>['l']; <m>.get('x', <l>); <ls>[0]; (<ls> | last);
        <l>[:]; <l>.copy(); (<l> + <l>); (<l> * 1); (<numbers> | list); (<l> | sort); (<l> | unique); (<l> or <l>);
        (<l> | d([])); (<l> | sequence); (<l> | union(<l>)); (<l> | difference(<l>)); ([<l>, [<n>]] | flatten); (<ls> | max);
        (<t> | traverse('m:l')); (<ls> | sum(start=<l>)); (<l> if <test> else <l>); salt['grains.get']('no', <l>);
        salt['pillar.get']('no', <l>, merge=<flag>); salt['config.get']('no', <l>)
    """,
    "m": """
        m1; m2; m1; m2; ns.m; lib.m; {'n': <n>, 'l': <l>}; <t>.m; <ms>[-1]; <m>.copy(); dict(<m>);
        dict(<m>, x=<l>); dict(**<m>); dict(<m> | dictsort); dict(<m>.items()); (<ms> | sort(attribute='n') | first);
        (<ms> | groupby('n') | first).list[0]; (<m> | json | load_json); <t>.setdefault('m', <m>)
    """,
    "t": """
        t1; t2; t1; t2; lib.t; {'m': <m>, 'l': <l>}; <t>.copy(); ((<t> | yaml ~ '') | load_yaml);
        salt['pillar.get']('no', default=<t>, merge=<flag>); salt['slsutil.merge'](<t>, <t>, merge_lists=<flag>);
        salt['slsutil.update'](<t>, <t>, <flag>, <flag>); salt['defaults.merge'](<t>, <t>, <flag>, <flag>);
        salt['grains.filter_by']({'<family>': <t>, 'default': <t>}, merge=<extra>);
        salt['grains.filter_by']({'<family>': <extra>, 'base': <t>}, base='base', merge=<extra>);
        salt['pillar.filter_by']({'default': <t>}, 'no', merge=<extra>);
        salt['match.filter_by']({'<ids>': <t>, 'default': <t>}, minion_id='web1', merge=<extra>)
    """,
    "extra": "{}; {'m': {'n': <n>}}; {'l': <l>}; {'y': <l>}; <t>",
    "family": "Debian; RedHat",
    "ids": "web*; db*",
    "flag": "true; false",
    "ls": "ls; ls; [<l>, <l>]; ([l1, <l>] * 2); (<ls> + <ls>); <ls>[::-1]; (<ms> | map(attribute='l') | list)",
    "ms": "ms; ms; [<m>, <m>]; (<ms> | list); <ms>.copy(); (<ms> | selectattr('n', 'defined') | list)",
}

# Which assignment a name refers to.
SCOPES = {
    "file": "text: |⏎  .<tag><tag><tag>{% include 'show.jinja' <context> %}<tag><tag><show>",
    "tags": "<tag>; <tag><tag>; <tag><show><tag>",
    "show": "[{{ a | d('-') }}{{ b | d('-') }}{{ c | d('-') }}]",
    "tag": """
        <show>; <show>; {{ <value> }}; {% set <name> = <value> %}; {% set <name> = <value> %};
        {% set <name>, <name> = <value>, <value> %}; {% set <name> %}<tags>{% endset %};
        {% if <test> %}<tags>{% endif %}; {% if <test> %}<tags>{% elif <test> %}<tags>{% else %}<tags>{% endif %};
        {% for <name> in <members> %}<tags><leave><tags>{% endfor %};
        {% for <name> in <members> if <test> %}<tags>{{ loop.index }}<leave>{% else %}<tags>{% endfor %};
        {% with <name> = <value> %}<tags>{% endwith %}; {% with %}<tags>{% endwith %};
        {% filter upper %}<tags>{% endfilter %};
        {% macro f(<name>=<value>) %}<show>{% set <name> = <value> %}<show>{% endmacro %};
        {{ f() if f is defined }};
        {% macro g(<name>) %}<tags>{{ caller(<value>) }}{% endmacro %}{% call(<name>) g(<value>) %}<tags>{% endcall %};
        {% include 'show.jinja' %}; {% from 'names.jinja' import <name>, f <context> %};
        {% import '<module>.jinja' as m <context> %}{{ m.<name> | d('-') }}{{ m.f() if m.f is defined }}
    """,
    "leave": "{blank}; {blank}; {% if <test> %}{% continue %}{% endif %}; {% if <test> %}{% break %}{% endif %}",
    "name": "a; b; c",
    "module": "names; outer",
    "members": "[]; [1]; [1, 2]; 'xy'",
    "value": "1; 2; 3; 'p'; 'q'; <name> | d('u'); (<name> | d('')) ~ 0",
    "test": "true; false; <name> is defined; <name> | d(0) == 1",
    "context": SHARING["context"],
}

# Any operator, filter or method on any value. Most fail in Salt, and must then fail in salt-rs.
VALUES = {
    "file": "value: {{ <use> | json(sort_keys=False) }}; text: |⏎  .{{ <use> | string | tojson }}",
    "use": """
        (<v> <operator> <v>); (<v> <operator> <v>); (<v> | <filter>); (<v> | <filter>); (<v> | <filter>);
        (<v> is <test>); (<text> | <filter>); (<many> | <filter>); <text>.<method>; <text>.<method>; <v>.<method>;
        <v>[<v>]; <v>[<small>:<small>]; <v>[::<small>]; (-<v>); (not <v>); (<v> if <v>); (<number> | <filter>);
        ('%<flags><conversion>' % <v>); '{:<layout>}'.format(<v>); '{:<layout>}'.format(<number>);
        (<number> <operator> <number>); ('%<flags><conversion>' % <number>)
    """,
    "v": "<number>; <text>; <many>; <number>; <text>; <many>; <use>; <use>; none; grains.no; (1 if false)",
    "small": "0; 1; 2; -1; -2; 3",
    "number": "(<small>); (<small>); 10; 255; 1.0; 2.5; (-0.5); 0.0; 1e20; 1.5e-7; 1234.5678; true; false",
    "text": r"""
        ''; 'a'; 'Ab c'; ' a,b '; '12'; '-3.5'; '0x1f'; 'é'; 'ß'; '²'; "it's"; '<&>'; 'a\nb'; 'yes'; 'a: b'; '1_0';
        '10.0.0.1'; '::1'; 'null'; 'n'; ('a"' | json); 'a-b_c d'
    """,
    "many": """
        []; [1, 2, 1]; ['b', 'A', 'a']; [<v>]; [<v>, <v>]; (); (<v>,); (2, 1); {}; {'b': 1, 'a': <v>}; {1: 'a'};
        [{'n': 2}, {'n': <v>}]; [[1, 2], [3]]; range(3); {'a': 1}.keys(); {'a': 1}.items(); ([0, 1] | select)
    """,
    "operator": "+; -; *; /; //; %; ~; ==; !=; < ; >=; in; not in; and; or",
    "flags": "{blank}; {blank}; 5; -5; 05; +; .2; 8.3; #; {blank} ",
    "conversion": "s; s; d; r; f; x; o; e; g",
    "layout": "{blank}; 5; >5; *^6; 05; +; .2; .1f; 04d; x; #b; ,; e; g; s; .0%",
    "filter": r"""
        abs; batch(2) | list; batch(2, <v>) | list; capitalize; d(<v>); d(<v>, true); dictsort; first; float;
        format(<v>); groupby('n') | map('list') | list; indent(2); indent(1, true, true); int; int(<v>);
        int(base=16); items | list; join; join(<v>); last; length; list; lower; map('string') | list;
        map(attribute='n') | list; map(attribute=0, default=<v>) | list; max; min; reject | list;
        replace(<v>, <v>); reverse | list; round; round(1); round(0, 'floor'); safe; select('eq', <v>) | list;
        selectattr('n') | list; slice(2) | list; sort; sort(true); string; sum; title; trim; trim(<text>);
        unique | sort; upper; json; tojson; yaml; yaml(False); yaml_dquote | load_yaml; yaml_squote | load_yaml;
        yaml_encode | load_yaml; load_yaml; load_json; load_text; base64_encode; md5; sha256; ipaddr; ipv4; is_ip;
        ipwrap; regex_search('(\\w)'); regex_match('a'); regex_replace('\\d', <text>); to_bool; quote;
        traverse(<text>); traverse('0:n', <v>); flatten; flatten(1); union(<many>) | sort; intersect(<many>) | sort;
        difference(<many>) | sort; sequence; is_list
    """,
    "test": """
        defined; none; string; boolean; integer; float; number; mapping; list; sequence; iterable; lower; upper;
        odd; even; divisibleby(<v>); in(<v>); eq(<v>); equalto(<v>); lt(<v>); true; match('a')
    """,
    "method": """
        lower(); upper(); title(); capitalize(); strip(); lstrip(<v>); replace(<text>, <v>); split(); split(<v>);
        rsplit(none, 1); splitlines(); partition(<text>); rpartition(<text>); join(<v>); startswith(<v>);
        endswith(<many>); count(<v>); find(<v>); index(<v>); format(<v>); zfill(<number>); center(6, <text>);
        ljust(<number>); isdigit(); isdecimal(); isnumeric(); isalpha(); isalnum(); islower(); removeprefix(<v>);
        get(<v>); get(<v>, <v>); pop(); pop(<v>); copy(); setdefault(<v>); n; real
    """,
}

# What is left of the white space around tags.
SPACING = {
    "file": "<options>{% set out %}<part><part><part><part><gap>{% endset %}value: {{ out | tojson }}",
    "options": """
        {blank}; #jinja2: {"trim_blocks": true}⏎; #jinja2: {"lstrip_blocks": true}⏎;
        #jinja2: {"trim_blocks": true, "lstrip_blocks": true}⏎
    """,
    "part": "<gap><gap><tag><gap><gap>",
    "gap": "{blank}; ⏎; ⏎; {blank} {blank}; {blank}\t{blank}; {blank}\u00a0{blank}; ⏎  {blank}; x; é; \\",
    "tag": """
        {%<mark> set a = 1 <mark>%}; {#<mark> note <mark>#}; {{<mark> 1 }}; {{ '%}' -}}; {%<mark>do⏎1<mark>%};
        {%<mark> if 1 <mark>%}<part>{%<mark> endif <mark>%};
        {%<mark> raw %}<gap><gap>{{<gap><gap>{%<mark> endraw <mark>%}; {% raw -%}<gap><gap>{% endraw %};
        {% raw %}<gap><gap>{%<mark> endraw %}
    """,
    "mark": "{blank}; {blank}; -; +",
}

KINDS = [("sharing", SHARING), ("scopes", SCOPES), ("sharing", SHARING), ("values", VALUES), ("spacing", SPACING)]
RULE = re.compile(r"<([a-z]+)>")
DEEPEST = 6


def expand(grammar, rule, dice, depth=0):
    choices = [re.sub(r"\n *", "", choice).strip() for choice in grammar[rule].split(";")]
    # The best of several draws has the fewest rules in it.
    draws = dice.choices(choices, k=1 if depth < DEEPEST // 2 else 2 if depth < DEEPEST else 8)
    chosen = min(draws, key=lambda choice: len(RULE.findall(choice)))
    return RULE.sub(lambda found: expand(grammar, found[1], dice, depth + 1), chosen)


def main(folder, first, count):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, text in FILES.items():
        Path(folder, name).write_text(text)
    for seed in range(int(first), int(first) + int(count)):
        kind, grammar = KINDS[seed % len(KINDS)]
        text = expand(grammar, "file", random.Random(seed))
        Path(folder, f"{kind}_{seed}.sls").write_text(text.replace("{blank}", "").replace("⏎", "\n") + "\n")
        print(f"{kind}_{seed}")


main(*sys.argv[1:])
