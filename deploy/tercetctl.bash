# Bash completion for tercetctl: commands, options, and the names of members and queues.
# Source it, or install it as /usr/share/bash-completion/completions/tercetctl.

_tercetctl() {
  # The program knows its commands and quotes its offers, so nothing is evaluated here.
  mapfile -t COMPREPLY < <(
    "${1/#\~\//$HOME/}" complete -- "${COMP_LINE:0:COMP_POINT}" "$2" 2>/dev/null
  )
}

complete -F _tercetctl tercetctl
