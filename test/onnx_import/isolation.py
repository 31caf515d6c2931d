"""Running one case of a sweep in a process of its own, so that a crash or a hang is only its outcome."""

import multiprocessing

CRASHED = "CRASHED"
SECONDS_FOR_A_CASE = 120


def in_a_process(judge, *arguments):
    """`judge` gives an outcome and its reason."""

    def child():
        sender.send(judge(*arguments))

    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(SECONDS_FOR_A_CASE)
    process.kill()
    return receiver.recv() if receiver.poll() else (CRASHED, f"exit status {process.exitcode}")
