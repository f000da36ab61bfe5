# An open step on a locked stage. It gets the lists of apt that an open build would have left it.
pinwheel_before() {
    pinwheel_has_lists || pinwheel_system apt-get -qq update || true
}

pinwheel_after() {
    true
}
