resizectl completion fish | source
