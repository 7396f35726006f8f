"""Where the examples' models come from."""

from pathlib import Path


def find(model: str, *names: str) -> list[Path]:
    """The files in the folder `model`, or else in the Hugging Face repository of that name."""
    if Path(model).is_dir():
        if missing := [name for name in names if not Path(model, name).is_file()]:
            raise SystemExit(f"{model} lacks {', '.join(missing)}")
        return [Path(model, name) for name in names]

    from huggingface_hub import hf_hub_download

    try:
        return [Path(hf_hub_download(model, name)) for name in names]
    except (OSError, ValueError) as error:
        raise SystemExit(f"{model} is not a folder, and fetching it failed: {error}") from error
