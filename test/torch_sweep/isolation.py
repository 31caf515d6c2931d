"""Work that may take its process down, or never end, as torch-mlir's passes do on some ops."""

import multiprocessing
import os
import signal

# Of the processor's time, for each item.
_SECONDS = 2


def one_by_one(work, items, crashed):
    """`work(item)` for each, in a child process. An item that kills it gets `crashed(item)`."""
    results = []
    while rest := items[len(results) :]:
        results += _until_death(map(work, rest), len(rest))
        results += map(crashed, items[len(results) :][:1])
    return results


def together(work, items, crashed):
    """The same for `work(items)`, which yields once for each item that it prepares, then all results."""
    if not items:
        return []
    received = _until_death(work(items), len(items))
    if len(received) > len(items):
        return received[-1]
    if len(received) < len(items) or len(items) == 1:
        culprit = min(len(received), len(items) - 1)
        others = together(work, items[:culprit] + items[culprit + 1 :], crashed)
        return [*others[:culprit], crashed(items[culprit]), *others[culprit:]]
    half = len(items) // 2
    return together(work, items[:half], crashed) + together(work, items[half:], crashed)


def _until_death(results, count):
    """What a child process draws from the iterator. After `count` results, it has the time of all again."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def child():
        # torch-mlir prints its complaints itself.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS)
        for number, result in enumerate(results, 1):
            sender.send(result)
            signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS * (count + 2 if number == count else 1))

    process, received = context.Process(target=child), []
    process.start()
    sender.close()
    try:
        while True:
            received.append(receiver.recv())
    except EOFError:
        process.join()
    return received
