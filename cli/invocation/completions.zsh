#compdef salt-rs

# Adds minion ids, and grain and pillar paths, from the cache.
_salt-rs() {
    local -a found
    found=(${(f)"$(${words[1]} completions zsh --line "${words[1,CURRENT-1]} ${(q)${(Q)PREFIX}}" 2>/dev/null)"})
    compadd -S '' -- ${(M)found:#*:}
    compadd -- ${found:#*:}
    _salt-rs-flags "$@"
}

