# shellcheck shell=bash
# Where dsec offers nothing, the shell offers files.
_dsec() {
    local words current
    # Not COMP_WORDS, which also splits at the colon of an image's tag.
    read -ra words <<<"${COMP_LINE:0:COMP_POINT}."
    words[-1]=${words[-1]%.}
    current=${words[-1]}
    mapfile -t COMPREPLY < <("$1" --complete "${words[@]:1}" 2>/dev/null)
    [[ $current != *:* || $COMP_WORDBREAKS != *:* ]] || COMPREPLY=("${COMPREPLY[@]#"${current%:*}:"}")
}
complete -o default -F _dsec dsec
