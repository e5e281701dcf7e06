lr: 0.1
width: 32
epochs: 12
