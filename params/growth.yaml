size: 20000
levels: [BabyAI-PutNextLocal-v0, BabyAI-GoToSeqS5R2-v0]
mazes: [BabyAI-GoToObjMaze-v0, BabyAI-GoToObjMazeS7-v0]
