import io
import zipfile


def format_vectors(vectors, separator=" ", end="\n"):
    """Return the content of a vector file in GloVe's text format."""
    return "".join(
        separator.join([word, *map(str, values)]) + end for word, values in vectors.items()
    ).encode()


def compress_zip(content_by_name):
    """Return a zip archive of the files in `content_by_name`."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in content_by_name.items():
            archive.writestr(name, content)
    return buffer.getvalue()
