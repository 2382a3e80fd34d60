"""A trainer that takes a moment to save on TERM."""

SAVER = """
    import os, pathlib, signal, sys, time

    def save(*_):
        time.sleep(1)
        import decimal  # an image, if it has one, is still there
        pathlib.Path(os.environ["GPUYARD_CHECKPOINTS"], "saved").touch()
        sys.exit(0)

    signal.signal(signal.SIGTERM, save)
    print("training")
    time.sleep(600)
"""
