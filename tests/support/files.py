"""Writing a home's files as its owner would, and searching them."""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def files_holding(folder, marker):
    return [path for path in folder.rglob("*") if path.is_file() and marker.encode() in path.read_bytes()]
