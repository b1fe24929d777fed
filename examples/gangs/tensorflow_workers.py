"""TensorFlow's MultiWorkerMirroredStrategy, which reads TF_CONFIG. With GPUs, add --own-gpus.

fairgrant run --gang --count 2 -- python tensorflow_workers.py
"""

import json

import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
rank, size = strategy.cluster_resolver.task_id, strategy.num_replicas_in_sync

# Each worker sees only one feature vary, so none could learn all four weights alone.
features = tf.random.normal([256, 1], seed=rank) * tf.one_hot(rank % 4, 4)
targets = features @ tf.constant([[1.0], [2.0], [3.0], [4.0]])
with strategy.scope():
    weights = tf.Variable(tf.zeros([4, 1]), aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA)


def gradient():
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((features @ weights - targets) ** 2)
    return tape.gradient(loss, weights)


@tf.function
def train_step():
    weights.assign_sub(0.5 * strategy.reduce("MEAN", strategy.run(gradient), axis=None))


for _ in range(60):
    train_step()
print(json.dumps({"rank": rank, "size": size, "weights": weights.numpy()[:, 0].tolist()}))
