#!/usr/bin/env -S ${PINWHEEL_PYTHON}
"""Pants' own entry point, less a step that takes most of its start.

Pants 2.17 solves the rule graph of its whole Python backend in order to install `plugins`, even
where there are none. Here it does so only once there are.
"""

import sys
from functools import cache
from typing import Any

from pants.bin.pants_loader import main
from pants.init import options_initializer, plugin_resolver

create_scheduler = options_initializer.create_bootstrap_scheduler


class LazyResolver(plugin_resolver.PluginResolver):
    def __init__(self, create: Any) -> None:
        super().__init__(create)
        self._create = cache(create)

    def resolve(self, options_bootstrapper: Any, env: Any) -> Any:
        if not options_bootstrapper.bootstrap_options.for_global_scope().plugins:
            return self._working_set
        self._scheduler = self._create()
        return super().resolve(options_bootstrapper, env)


if __name__ == "__main__":
    del sys.path[0]  # This folder.
    vars(options_initializer).update(
        create_bootstrap_scheduler=lambda *args: lambda: create_scheduler(*args),
        PluginResolver=LazyResolver,
    )
    main()
