# All that resuming can get wrong: AdamW with a changing rate, dropout, a tied weight, and frozen, unused and
# sharded parameters.
%tokens = input : i64[2, 4]
%labels = input : i64[2, 4]
%table  = param {std = 0.5} : f32[11, 6]
%frozen = param {trainable = false, std = 0.5} : f32[4, 6]
%unused = param : f32[3]
%up.w   = param {shard = 0, std = 0.5} : f32[12, 6]
%up.b   = param {shard = 0} : f32[12]
%down.w = param {shard = 1, std = 0.5} : f32[6, 12]
%gain   = param {init = "ones"} : f32[6]
%words  = embedding(%table, %tokens)
%x      = add(%words, %frozen)
%up     = linear(%x, %up.w, %up.b) {stage = 1}
%act    = gelu(%up)
%down   = linear(%act, %down.w)
%kept   = dropout(%down) {p = 0.2, stage = 2}
%normal = rms_norm(%kept, %gain)
%logits = linear(%normal, %table) {stage = 3}
%total, %count = cross_entropy(%logits, %labels)
minimize(%total, %count) {optimizer = "adamw", lr = 0.01, warmup_steps = 5, weight_decay = 0.1, clip_norm = 1.0}
