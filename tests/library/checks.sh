# shellcheck shell=bash
# Assertions for tests that drive programs as a user would.

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

expect_equal() { [[ -n $1 && $1 == "$2" ]] || fail "'$1' is not '$2'"; }

# says PATTERN COMMAND...
says() {
  local output
  output=$("${@:2}" 2>&1) || fail "${*:2} failed: $output"
  [[ $output =~ $1 ]] || fail "${*:2} did not say '$1', but: $output"
}

# fails_with PATTERN COMMAND...: ends by itself, with an error's status and a message that matches.
fails_with() {
  local output status=0
  output=$(timeout 120 "${@:2}" 2>&1) || status=$?
  ((status == 1 || status == 2)) || fail "${*:2} ended with status $status: $output"
  [[ $output =~ $1 ]] || fail "${*:2} did not say '$1', but: $output"
  echo "$output"
}

digest_of() { sha256sum <"$1/model.safetensors" | cut -d' ' -f1; }
