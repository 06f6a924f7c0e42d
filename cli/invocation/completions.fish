
# Adds minion ids, and grain and pillar paths, from the cache.
complete -c salt-rs -f -a '(salt-rs completions fish --line (commandline -cp | string collect) 2>/dev/null)'
