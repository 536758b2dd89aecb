"""Background jobs."""


def play(world, run):
    world.seed()
    run("job run --wait -- echo done")
    run("job run --wait -- false", status=1)
    job = run("job run --no-notify --notify-on-match ready -- cat")["job"]["id"]
    run("job send {job} --text ready --until ready", job=job)
    run("job send {job} --text more --until never --timeout 1", status=124, job=job)
    run("job list")
    run("job log {job}", job=job)
    run("job log {job} --offset 0", job=job)
    run("job stop {job}", job=job)
