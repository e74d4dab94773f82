problems: 100
split: rehearsal
