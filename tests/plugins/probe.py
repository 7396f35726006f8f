"""A private copy of the library, and the plugin of probe.c to load into it."""

import ctypes
import struct
from ctypes import byref, c_char_p, c_int64, c_size_t, c_void_p
from pathlib import Path

ADDITIVE, ABSOLUTE = 0, 1
LAZY, EAGER = 0, 1
INFO, WARN, ERROR, FATAL, OFF = range(5)
SYNC, ASYNC = 0, 1
BUILT_IN = ["CPU_ENGINE", "GPU_ENGINE", "HOPPER_ENGINE"]

LogCallback = ctypes.CFUNCTYPE(None, c_void_p, ctypes.c_int, c_char_p)


def id_of(name):
    value = 0xCBF29CE484222325
    for byte in name.encode():
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return c_int64(value).value


class Probe:
    """One plugin file. Its one engine, NAME_ENGINE, takes every graph until told otherwise."""

    def __init__(self, path, name):
        self.path, self.engine = path, f"{name.upper()}_ENGINE"
        self.id = id_of(self.engine)
        self.set(name=name, version="2.5", api="1.3.0", type=1, engine_name=self.engine)
        self.set(ids=[self.id], applicable=[self.id], workspace_bound=64, workspace=32)

    def file(self, key):
        return Path(f"{self.path}.{key}")

    def set(self, **settings):
        """None removes a setting. A list is of engine ids."""
        for key, value in settings.items():
            if isinstance(value, list):
                value = struct.pack(f"{len(value)}q", *value)
            if value is None:
                self.file(key).unlink(missing_ok=True)
            else:
                self.file(key).write_bytes(value if type(value) is bytes else str(value).encode())
        return self

    def calls(self, *functions):
        """Those so far, each as the function's name and its arguments."""
        lines = self.file("trace").read_text().splitlines() if self.file("trace").exists() else []
        return [line.strip() for line in lines if line.split()[0] in functions]


class Library:
    """Everything in the module c_abi, for the private copy, and the calls that these tests add."""

    def __init__(self, module, folder):
        vars(self).update(vars(module))
        self.folder = folder

    def set_paths(self, paths, mode=ADDITIVE, kind="Engine"):
        texts = [bytes(Path(getattr(each, "path", each))) for each in paths]
        array = (c_char_p * len(texts))(*texts)
        self.call(f"hipdnnSet{kind}PluginPaths_ext", c_size_t(len(texts)), array, mode)

    def handle_with(self, *probes, mode=ADDITIVE):
        self.set_paths(probes, mode)
        return self.Handle()

    def take_last_error(self):
        text = ctypes.create_string_buffer(2048)
        self.lib.hipdnnGetLastErrorString(text, c_size_t(len(text)))
        return text.value.decode()

    def ranking(self, heuristic):
        """Finalizes an open heuristic, and gives its engines' ids."""
        configs = [self.create("ENGINECFG") for _ in range(8)]
        array = (c_void_p * 8)(*(config._as_parameter_ for config in configs))
        count = heuristic.finalize().get_into("ENGINEHEUR_RESULTS", "BACKEND_DESCRIPTOR", 8, array)
        engines = [
            c.finalize().one("ENGINECFG_ENGINE", "BACKEND_DESCRIPTOR") for c in configs[:count]
        ]
        return [engine.one("ENGINE_GLOBAL_INDEX", "INT64") for engine in engines]

    def loaded_paths(self, handle):
        count, length = c_size_t(), c_size_t()
        self.call("hipdnnGetLoadedEnginePluginPaths_ext", handle, byref(count), None, byref(length))
        texts = [ctypes.create_string_buffer(length.value) for _ in range(count.value)]
        array = (c_void_p * len(texts))(*map(ctypes.addressof, texts))
        self.call(
            "hipdnnGetLoadedEnginePluginPaths_ext", handle, byref(count), array, byref(length)
        )
        return [Path(text.value.decode()) for text in texts]

    def info(self, handle, index, kind="Engine", sizes=(256,) * 4):
        """The id, the four texts and their lengths. A size of None is a null buffer."""
        number, lengths = c_int64(), [c_size_t(size or 0) for size in sizes]
        texts = [size and ctypes.create_string_buffer(size) for size in sizes]
        pairs = [x for pair in zip(texts, map(byref, lengths), strict=True) for x in pair]
        self.call(f"hipdnnGet{kind}Info_ext", handle, c_size_t(index), byref(number), *pairs)
        return number.value, [t and t.value.decode() for t in texts], [n.value for n in lengths]

    def infos(self, handle, kind="Engine"):
        count = c_size_t()
        self.call(f"hipdnnGet{kind}Count_ext", handle, byref(count))
        return [self.info(handle, index, kind)[:2] for index in range(count.value)]

    def engine_names(self, handle):
        return [texts[0] for _, texts in self.infos(handle)]

    def custom_graph(self, x=None):
        """One that no built-in engine runs. Its uids are 1 and 2."""
        x = x or self.tensor(1, [2, 4])
        return self.graph_of(self.custom_op("probe.op", [x], [self.tensor(2, [2, 4])], b"data"))

    def attention_graph(self, key_dim=8):
        dims = [[1, 2, 4, key_dim if uid == 1 else 8] for uid in range(4)]
        return self.graph_of(self.sdpa(*(self.tensor(uid, dims[uid]) for uid in range(4))))

    def engine(self, handle, graph, engine_id):
        return (
            self.create("ENGINE")
            .set("ENGINE_OPERATION_GRAPH", "BACKEND_DESCRIPTOR", self.finalized_on(handle, graph))
            .set("ENGINE_GLOBAL_INDEX", "INT64", engine_id)
            .finalize()
        )

    def set_level(self, level):
        self.call("hipdnnBackendSetGlobalLogLevel_ext", level)

    def subscribe(self, callback, level=INFO, mode=SYNC, user=1):
        self.call("hipdnnSetUserLogCallback_ext", callback, level, mode, c_void_p(user))

    def say(self, severity, message):
        self.lib.hipdnnLoggingCallback_ext(severity, message.encode())
