"""The functions that open files in native code, where Python's patches do not reach, and what each does to its path."""

from typing import NamedTuple

from dashlab.engine.scripts.guard.files.uses import Use, by_mode, database, lmdb_folder, mapped, read, write


class NativeDoor(NamedTuple):
    function: str
    position: int  # of the path, counting `self`
    keyword: str
    use: Use | None  # None for a function that writes files of its own choosing into a folder


_Door = NativeDoor
DOORS = {
    "torch": [
        _Door("_C.PyTorchFileWriter.__init__", 1, "file_name", write),
        _Door("_C.PyTorchFileReader.__init__", 1, "file_name", read),
        _Door("_C.ScriptModule.save", 1, "filename", write),
        _Door("_C.ScriptModule._save_for_mobile", 1, "filename", write),
        _Door("_C.ScriptFunction.save", 1, "filename", write),
        _Door("_C.import_ir_module", 1, "filename", read),
        _Door("_C._autograd._ProfilerResult.save", 1, "path", write),
        _Door("UntypedStorage.from_file", 0, "filename", mapped),
        _Door("from_file", 0, "filename", mapped),
    ],
    "safetensors": [_Door("serialize_file", 1, "filename", write), _Door("safe_open", 0, "filename", read)],
    "tokenizers": [
        _Door("Tokenizer.save", 1, "path", write),
        _Door("Tokenizer.from_file", 0, "path", read),
        _Door("Tokenizer.train", 1, "files", read),
        _Door("models.Model.save", 1, "folder", None),
        _Door("models.BPE.from_file", 0, "vocab", read),
        _Door("models.BPE.from_file", 1, "merges", read),
        _Door("models.WordPiece.from_file", 0, "vocab", read),
    ],
    "sentencepiece": [_Door("SentencePieceProcessor.LoadFromFile", 1, "arg", read)],
    "faiss": [_Door("write_index", 1, "fname", write), _Door("read_index", 0, "fname", read)],
    "onnxruntime": [_Door("InferenceSession.__init__", 1, "path_or_bytes", read)],
    "sqlite3": [_Door("connect", 0, "database", database)],
    "h5py": [_Door("File.__init__", 1, "name", by_mode(2))],
    "lmdb": [_Door("open", 0, "path", lmdb_folder)],
    "soundfile": [_Door("SoundFile.__init__", 1, "file", by_mode(2))],
    "cv2": [
        _Door("imwrite", 0, "filename", write),
        _Door("imread", 0, "filename", read),
        _Door("VideoWriter", 0, "filename", write),
        _Door("VideoCapture", 0, "filename", read),
    ],
    "pyarrow": [
        _Door("OSFile", 0, "path", by_mode(1)),
        _Door("memory_map", 0, "path", by_mode(1)),
        _Door("create_memory_map", 0, "path", write),
        _Door("input_stream", 0, "source", read),
        _Door("output_stream", 0, "source", write),
        _Door("ipc.RecordBatchFileWriter.__init__", 1, "sink", write),
        _Door("ipc.RecordBatchStreamWriter.__init__", 1, "sink", write),
        _Door("ipc.RecordBatchFileReader.__init__", 1, "source", read),
        _Door("ipc.RecordBatchStreamReader.__init__", 1, "source", read),
    ],
    "pyarrow.parquet": [
        _Door("ParquetWriter.__init__", 1, "where", write),
        _Door("ParquetFile.__init__", 1, "source", read),
        _Door("ParquetDataset.__init__", 1, "path_or_paths", read),
        _Door("read_metadata", 0, "where", read),
        _Door("read_schema", 0, "where", read),
    ],
    "pyarrow.dataset": [_Door("dataset", 0, "source", read), _Door("write_dataset", 1, "base_dir", None)],
    "pyarrow.feather": [
        _Door("write_feather", 1, "dest", write),
        _Door("read_feather", 0, "source", read),
        _Door("read_table", 0, "source", read),
    ],
    "pyarrow.csv": [
        _Door("write_csv", 1, "output_file", write),
        _Door("read_csv", 0, "input_file", read),
        _Door("open_csv", 0, "input_file", read),
    ],
    "pyarrow.json": [_Door("read_json", 0, "input_file", read)],
}
