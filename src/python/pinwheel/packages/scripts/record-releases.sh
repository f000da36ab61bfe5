# Writes down what the Release files of apt's sources say of themselves.
grep -sHE '^(Origin|Label|Suite|Codename|NotAutomatic|ButAutomaticUpgrades):' \
    /var/lib/apt/lists/*Release >> "$PINWHEEL_RECORD/releases"
exit 0
