# shellcheck shell=bash
# Completion for unspool. The program itself says what fits, from its option tables.

_unspool() {
    local typed=$2 kind
    local -a answer
    mapfile -t answer < <("${1/#\~/$HOME}" --complete "${COMP_WORDS[@]:1:COMP_CWORD-1}" \
        "${COMP_WORDS[COMP_CWORD]}" 2>/dev/null)
    kind=${answer[0]-}
    COMPREPLY=()
    if [[ $kind == words ]]; then
        mapfile -t COMPREPLY < <(compgen -W "${answer[*]:1}" -- "$typed")
    elif [[ $kind == programs && $typed != */* ]]; then
        mapfile -t COMPREPLY < <(compgen -c -- "$typed")
    elif [[ $kind == folders ]]; then
        compopt -o dirnames
    else
        compopt -o default
    fi
}

complete -F _unspool unspool
