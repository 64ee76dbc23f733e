%x = input : f32[2, 3]
%ids = input : i32[2, 3]
%two = constant {value = 2} : i8[1]
%more = compare(%x, %x) {relation = "ge"}
%masked = masked_fill(%x, %more) {value = -1e4}
%mixed = div(%ids, %two) {stage = 1}
%both = concat(%masked, %mixed) {axis = -1}
%flat = reshape(%both) {shape = [-1, 2, 2]}
%squared = pow(%flat) {exponent = 2, stage = 2}
%whole = cast(%squared) {to = "u8"}
%total = sum(%whole) {axes = [0, 2], keep = true}
output(%total, %more)
