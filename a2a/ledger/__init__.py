"""The durable record of every task. Only this package changes the state of one."""
