# Sourced by a step that compiles, to run only as many jobs as Pinwheel allows it.
# Under plain Docker there is no such program, and the step takes all cores.
JOBS=$(/dev/pinwheel/nproc 2> /dev/null || nproc)
# For torch's extensions and AITER, CMake, cargo and Go.
export MAX_JOBS="$JOBS" CMAKE_BUILD_PARALLEL_LEVEL="$JOBS" CARGO_BUILD_JOBS="$JOBS" GOMAXPROCS="$JOBS"
