# A small mixture-of-experts GPT over bytes. In each block, every token goes to two of four experts.
# --dp divides the experts among the replicas, and --tp divides each expert, the heads and the vocabulary.
# One micro-batch is 4 sequences of 32 bytes: 256 choices, for 4 x 80 seats.
%tokens = input : i64[4, 32]
%labels = input : i64[4, 32]
%wte = param {shard = 0} : f32[256, 64]
%wpe = param : f32[32, 64]
%embedded = embedding(%wte, %tokens)
%x0 = add(%embedded, %wpe)

%h0.ln1.w = param {init = "ones", weight_decay = 0} : f32[64]
%h0.ln1.b = param {init = "zeros", weight_decay = 0} : f32[64]
%h0.ln1 = layer_norm(%x0, %h0.ln1.w, %h0.ln1.b)
%h0.q.w = param {shard = 0} : f32[64, 64]
%h0.q = linear(%h0.ln1, %h0.q.w)
%h0.k.w = param {shard = 0} : f32[64, 64]
%h0.k = linear(%h0.ln1, %h0.k.w)
%h0.v.w = param {shard = 0} : f32[64, 64]
%h0.v = linear(%h0.ln1, %h0.v.w)
%h0.att = attention(%h0.q, %h0.k, %h0.v) {heads = 4, causal = true}
%h0.out.w = param {shard = 1} : f32[64, 64]
%h0.out = linear(%h0.att, %h0.out.w)
%h0.mid = add(%x0, %h0.out)
%h0.ln2.w = param {init = "ones", weight_decay = 0} : f32[64]
%h0.ln2.b = param {init = "zeros", weight_decay = 0} : f32[64]
%h0.ln2 = layer_norm(%h0.mid, %h0.ln2.w, %h0.ln2.b)
%h0.router.w = param : f32[4, 64]
%h0.router = linear(%h0.ln2, %h0.router.w)
%h0.scores = softmax(%h0.router)
%h0.gates, %h0.slots = route(%h0.scores) {top_k = 2, capacity = 80}
%h0.seated = dispatch(%h0.ln2, %h0.slots) {experts = 4, capacity = 80}
%h0.up.w = param {experts = true, shard = 2} : f32[4, 64, 128]
%h0.up = matmul(%h0.seated, %h0.up.w)
%h0.act = gelu(%h0.up) {approximate = "tanh"}
%h0.down.w = param {experts = true, shard = 1} : f32[4, 128, 64]
%h0.down = matmul(%h0.act, %h0.down.w)
%h0.mixed = combine(%h0.down, %h0.slots, %h0.gates)
%x1 = add(%h0.mid, %h0.mixed)

%h1.ln1.w = param {init = "ones", weight_decay = 0} : f32[64]
%h1.ln1.b = param {init = "zeros", weight_decay = 0} : f32[64]
%h1.ln1 = layer_norm(%x1, %h1.ln1.w, %h1.ln1.b) {stage = 1}
%h1.q.w = param {shard = 0} : f32[64, 64]
%h1.q = linear(%h1.ln1, %h1.q.w)
%h1.k.w = param {shard = 0} : f32[64, 64]
%h1.k = linear(%h1.ln1, %h1.k.w)
%h1.v.w = param {shard = 0} : f32[64, 64]
%h1.v = linear(%h1.ln1, %h1.v.w)
%h1.att = attention(%h1.q, %h1.k, %h1.v) {heads = 4, causal = true}
%h1.out.w = param {shard = 1} : f32[64, 64]
%h1.out = linear(%h1.att, %h1.out.w)
%h1.mid = add(%x1, %h1.out)
%h1.ln2.w = param {init = "ones", weight_decay = 0} : f32[64]
%h1.ln2.b = param {init = "zeros", weight_decay = 0} : f32[64]
%h1.ln2 = layer_norm(%h1.mid, %h1.ln2.w, %h1.ln2.b)
%h1.router.w = param : f32[4, 64]
%h1.router = linear(%h1.ln2, %h1.router.w)
%h1.scores = softmax(%h1.router)
%h1.gates, %h1.slots = route(%h1.scores) {top_k = 2, capacity = 80}
%h1.seated = dispatch(%h1.ln2, %h1.slots) {experts = 4, capacity = 80}
%h1.up.w = param {experts = true, shard = 2} : f32[4, 64, 128]
%h1.up = matmul(%h1.seated, %h1.up.w)
%h1.act = gelu(%h1.up) {approximate = "tanh"}
%h1.down.w = param {experts = true, shard = 1} : f32[4, 128, 64]
%h1.down = matmul(%h1.act, %h1.down.w)
%h1.mixed = combine(%h1.down, %h1.slots, %h1.gates)
%x2 = add(%h1.mid, %h1.mixed)

%ln.w = param {init = "ones", weight_decay = 0} : f32[64]
%ln.b = param {init = "zeros", weight_decay = 0} : f32[64]
%ln = layer_norm(%x2, %ln.w, %ln.b)
%logits = linear(%ln, %wte)
%total, %count = cross_entropy(%logits, %labels)
minimize(%total, %count) {optimizer = "adamw", lr = 4e-3, weight_decay = 0.1, clip_norm = 1.0, warmup_steps = 10, decay = "cosine", decay_steps = 200, min_lr = 4e-4}
