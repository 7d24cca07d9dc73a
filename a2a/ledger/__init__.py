"""The durable record of every task. Only `transitions` changes the state of one, along the moves in `states`.
The one exception is a restored data folder, where `dispatch/recovery` counts every unfinished task as sent.

A task runs at most once. Its stages:

1. `submit` stores it as `queued`, with copies of its `attachments`, in one of the `conversations` of its holder,
   which is the client or sender that it belongs to.
2. `queue` lets it go once its conversation is free, and few enough tasks are running: its entry in `kinds` says which
   limits it counts towards. An epic, which plans kanban cards, may first wait for `dispatch/epic_approval`.
3. `dispatch/dispatcher` has a backend prepare it, records the intent as `submitted`, erases its prompt, and only then
   sends it. It goes back to the queue only if Hermes certainly did not take it.
4. Once Hermes accepts it, it is `working`. `events` has its progress and wakes those who wait in `queries`, and
   `approvals` shows what the owner is asked. `dispatch/corrections` steers it, and `dispatch/cancellation` stops it.
5. When the turn is over, `dispatch/changes` sums up what it did to files, and the dispatcher stores its outcome.
6. If the answer is lost, it is `outcome_unknown`, and is not sent again. `dispatch/recovery` looks for evidence.
7. `retention` deletes it once it is old.
"""
