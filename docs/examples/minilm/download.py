"""Links MiniLM's ONNX file, from the Hugging Face cache, into the model repository."""

from pathlib import Path

from huggingface_hub import hf_hub_download

MODELS = Path(__file__).with_name("models")


def download():
    link = MODELS / "encoder/1/model.onnx"
    if not link.exists():
        source = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        link.parent.mkdir(exist_ok=True)
        link.unlink(missing_ok=True)  # The cache may have been cleared.
        link.symlink_to(source)


if __name__ == "__main__":
    download()
