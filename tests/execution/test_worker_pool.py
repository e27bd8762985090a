"""The pool's dispatch to processes, with a back end that the test controls."""

from concurrent.futures import Future

from simkit.execution import process_backend, scaling_policy
from simkit.execution.config import ParallelConfig
from simkit.execution.worker_pool import WorkerPool


class IntegerQueue:
    """A `TaskQueue` whose tasks are integers."""

    has_timings, warmup_task = True, -1

    def __init__(self, count):
        self.count, self.unassigned, self.results = count, list(range(count)), {}

    @property
    def is_complete(self):
        return len(self.results) == self.count

    @property
    def unassigned_count(self):
        return len(self.unassigned)

    def estimate_remaining_seconds(self):
        return 5.0 if self.unassigned_count <= self.count - 2 else 0.0  # no process starts before task 1

    def take_task(self, target_seconds, worker_count):
        return self.unassigned.pop(0) if self.unassigned else None

    def complete_task(self, task, result, seconds):
        self.results[task] = result

    def get_payload(self, task):
        return 10

    def describe_task(self, task):
        return str(task)


def test_worker_pool_queues_a_second_task_on_each_process(monkeypatch):
    pending, has_two_pending = [], Future()

    def submit_call(worker_index, call):
        future = Future()
        if call.task == IntegerQueue.warmup_task or has_two_pending.done():
            future.set_result((10 * call.task, 0.0))
        else:
            pending.append((future, call.task))
            if len(pending) == 2:
                has_two_pending.set_result(None)
        return future

    def multiply_locally(payload, task):
        if task == 1:  # task 0 tells the coordinator that timings exist
            has_two_pending.result(timeout=60)
            for future, remote_task in pending:
                future.set_result((payload * remote_task, 0.0))
        return payload * task

    monkeypatch.setattr(process_backend, "submit_call", submit_call)
    monkeypatch.setattr(scaling_policy.ScalingPolicy, "serial_seconds", 0.0)
    queue = IntegerQueue(20)
    WorkerPool(multiply_locally, queue, ParallelConfig(2), releases_gil=False).run_tasks()
    assert [task for _, task in pending] == [2, 3]
    assert queue.results == {task: 10 * task for task in range(20)}
