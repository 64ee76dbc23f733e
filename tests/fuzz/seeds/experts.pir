%x = input : f32[3, 2]
%router = param : f32[4, 2]
%logits = linear(%x, %router)
%scores = softmax(%logits)
%gates, %slots = route(%scores) {top_k = 2, capacity = 2}
%seated = dispatch(%x, %slots) {experts = 4, capacity = 2}
%up = param {experts = true, shard = 2} : f32[4, 2, 6]
%h = matmul(%seated, %up)
%act = silu(%h)
%mixed = combine(%act, %slots, %gates)
%loss = sum(%mixed)
minimize(%loss) {optimizer = "sgd", lr = 0.1, clip_norm = 1}
