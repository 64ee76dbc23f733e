# A small model in four stages that uses most ops, with dropout and tied weights. Run it with --data random.
%tokens = input : i64[2, 6]
%labels = input : i64[2, 6]
%table = param {std = 0.5} : f32[19, 12]
%embedded = embedding(%table, %tokens)
%x0 = dropout(%embedded) {p = 0.1}

%norm.w = param {init = "ones"} : f32[12]
%norm.b = param {init = "zeros"} : f32[12]
%normed = layer_norm(%x0, %norm.w, %norm.b) {stage = 1}
%qkv.w = param {std = 0.3} : f32[36, 12]
%qkv.b = param {init = "zeros"} : f32[36]
%qkv = linear(%normed, %qkv.w, %qkv.b)
%q = slice(%qkv) {axis = 2, start = 0, end = 12}
%k = slice(%qkv) {axis = 2, start = 12, end = 24}
%v = slice(%qkv) {axis = 2, start = 24, end = 36}
%attended = attention(%q, %k, %v) {heads = 1, causal = true}
%x1 = add(%x0, %attended)

%gate.w = param {std = 0.3, shard = 1} : f32[12, 12]
%gate = matmul(%x1, %gate.w) {stage = 2}
%opened = gelu(%gate)
%turned = transpose(%opened) {perm = [0, 2, 1]}
%mixing = softmax(%turned)
%back = transpose(%mixing) {perm = [0, 2, 1]}
%x2 = mul(%x1, %back)

%last.w = param {init = "ones"} : f32[12]
%last = rms_norm(%x2, %last.w) {stage = 3}
%skipped = add(%last, %x0)
%logits = linear(%skipped, %table)
%total, %count = cross_entropy(%logits, %labels)
minimize(%total, %count) {optimizer = "adamw", lr = 0.01, eps = 1e-3, weight_decay = 0.1, clip_norm = 0.5, warmup_steps = 2}
