# The container's command.
own=/.pinwheel-shell
cat "$own/greeting" >&2
. "$own/variables"
export HISTFILE="$own/history"
if command -v bash > /dev/null; then exec bash --norc -i; else exec sh -i; fi
