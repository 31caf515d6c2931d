from pipeline._c_runtime import SOURCES
from pipeline._c_runtime.generate import generated_files

if __name__ == "__main__":
    for name, text in generated_files().items():
        (SOURCES / name).write_text(text)
