"""Plans and keys of a Dockerfile given as text."""

import textwrap
from pathlib import Path

from pinwheel.dockerfile import document
from pinwheel.graph.keys import plan_facts
from pinwheel.sources.context.contexts import Contexts
from pinwheel.workspace.build_spec import BuildSpec, plan


def load(text):
    data = text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode()
    return document.load(data, "Dockerfile")


def plan_of(text, args=None, **spec):
    """The args count as public, unless `public_args` is given."""
    return plan(BuildSpec(load(text), **{"public_args": ("*",), **spec}), args or {})


def facts_of(text, args=None, context=None, **spec):
    files = Contexts.of(Path(context), "Dockerfile", ".") if context else lambda read: {}
    return plan_facts(plan_of(text, args, **spec).nodes.values(), files)


def keys_of(text, args=None, context=None, **spec):
    return {ref.name: facts.key for ref, facts in facts_of(text, args, context, **spec).items()}


def changed(before, after):
    return {name for name, key in after.items() if before.get(name) != key}
