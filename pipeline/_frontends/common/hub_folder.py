"""What the readers of a Hugging Face folder share."""

import json
from pathlib import Path

from pipeline._frontends.common.settings import Settings
from pipeline._hub import MODULES_FILE
from pipeline_errors import CompileError, ModelError

WEIGHTS_FILE = "model.safetensors"
INDEX_FILE = f"{WEIGHTS_FILE}.index.json"


def refuse_adapter(folder: Path) -> None:
    if (folder / "adapter_config.json").exists():
        raise CompileError(
            f"{folder} holds an adapter, such as a LoRA, which is not supported. Merge it into the model "
            "with PEFT's `merge_and_unload`, and save that in a folder without adapter_config.json"
        )


def indexed_shards(folder: Path) -> list[Path]:
    """The parts of the weights, as their index names them. Empty if there is no index."""
    index = Settings.read(folder / INDEX_FILE).section("weight_map")
    return [folder / Path(name).name for name in sorted(set(map(index.text, index.values)))]


def sentence_modules(folder: Path) -> list[Settings]:
    """The steps of a sentence-transformers model. Empty for any other, and where none pools the tokens."""
    path = folder / MODULES_FILE
    try:
        listed = json.loads(path.read_bytes()) if path.exists() else []
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(listed, list) or not all(isinstance(module, dict) for module in listed):
        raise ModelError(f"{path} does not hold a list of JSON objects")
    modules = [Settings(module, path) for module in listed]
    return modules if any(module.text("type").endswith(".Pooling") for module in modules) else []
