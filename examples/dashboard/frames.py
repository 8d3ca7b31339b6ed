import pyarrow as pa


class ArrowFrames:
    version = 1

    def encode(self, frame):
        return pa.ipc.serialize_pandas(frame).to_pybytes()

    def decode(self, payload):
        return pa.ipc.deserialize_pandas(payload)


arrow = ArrowFrames()
