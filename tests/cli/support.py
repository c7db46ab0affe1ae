def list_file_names(directory):
    """Return the sorted relative paths of the files in a directory tree, without manifests."""
    return sorted(
        path.relative_to(directory).as_posix()
        for path in directory.rglob("*")
        if path.is_file() and path.name != ".evovox.jsonl"
    )
