
# Adds minion ids, and grain and pillar paths, from the cache.
_salt-rs-with-fleet() {
    local line=${COMP_LINE:0:COMP_POINT} typed=$2 word kept
    COMPREPLY=()
    _salt__rs "$@"
    # After a colon, or in quotes, bash replaces only part of the word. The first line is the rest.
    local before=${line%"$typed"}
    { IFS= read -r kept; while IFS= read -r word; do
        word=${word#"$kept"}
        # Minions choose their ids and grains, so none may become syntax.
        case ${before: -1} in
        \' | \") [[ $word == *[\'\"\$\`\\!]* ]] && continue ;;
        *) printf -v word %q "$word" ;;
        esac
        [[ $word == *: ]] && compopt -o nospace 2>/dev/null
        COMPREPLY+=("$word")
    done; } < <("$1" completions bash --last-word "$before" 2>/dev/null && "$1" completions bash --line "$line" 2>/dev/null)
}
complete -F _salt-rs-with-fleet -o bashdefault -o default salt-rs
