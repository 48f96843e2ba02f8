kind: lines
synthetic: true
data: {files: points.csv}
training: {batch_size: 20, epochs: 3, steps_per_epoch: 100, learning_rate: 0.1}
