eval "$(resizectl completion bash)"
