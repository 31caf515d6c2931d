"""Each driver's assembly, in a listing with one loop inside another."""

import pytest

from benchmarks.drivers.chips import ANV, HONEYKRISP, NVK, PANVK, RADV, TURNIP
from benchmarks.drivers.listings import parse

# The outer loop is entered in its middle, and its last block comes first.
_RADV = """\
BB0:
\ts_mov_b32 s2, 0                          ; be820080
\ts_branch BB1                             ; bf820002
BB4:
\ts_add_u32 s2, s2, 1                      ; 80028102
BB1:
\ts_waitcnt vmcnt(0)                       ; bf8c3f70
\t(then repeated 2 times)
\tv_dot4_i32_i8 v1, v2, v3, v1             ; cc164001 1c060702
\t(then repeated 1 times)
BB2:
\tv_dual_fmac_f32 v4, v5, v6 :: v_dual_fmac_f32 v7, v5, v9 ; c8000d05 04061305
\ts_cbranch_scc1 BB2                       ; bf85fffd
BB3:
\tv_wmma_i32_16x16x16_iu8 v[8:15], v[0:3], v[4:7], v[8:15] ; cc444008 1c220900
\ts_cbranch_scc0 BB4                       ; bf84fff5
BB5:
\tv_mov_b32_e32 v0, 0                      ; 7e000280
\ts_endpgm                                 ; bf810000
\ts_code_end                               ; bf9f0000
"""
# The exit lies between the loop's header and its body.
_NVK = """\
block.u 0 L0 [] -> {
 r0        = s2r sr[0x21]                  // delay=1
             nop                           // delay=1
} -> [1]
block.u 1 L1 [0, 4] -> {
 r1        = idp4.i8.i8 r2 r3 r1           // delay=1
             bra !up0 L3                   // delay=1
} -> [2, 3]
block.u 2 L2 [1] -> {
@p0          st.global.a64.b32 [r4..6] r1  // delay=1
             exit                          // delay=1
} -> []
block.u 3 L3 [1, 3] -> {
@p1 r5     = ffma.ftz r6 r7 r5             // delay=1
             bra p2 L3                     // delay=1
} -> [3, 4]
block.u 4 L4 [3] -> {
 r8..12    = imma.m16n8k32.i8.i8 r12..16 r16..18 r8..12 // delay=1
             bra pT L1                     // delay=1
} -> [1]
"""
_ANV = """\
(W)     mov (1)          r2      0x00000000
L0:
(W)     sync.nop (1)             null     {@1}
        send.ugm (32)    r6   r4   null:0  0x02000000  {$1}  // wr:1+0, rd:1; load.ugm.d32x4.a32.bti[2]
L1:
(f0.0)  break (32)       jip:L2  uip:L2
        mad (16)         r8:f    r8:f    r10:f   r12:f
        mad (16|M16)     r9:f    r9:f    r11:f   r13:f
L2:
        while (32)       L1
(W)     dpas.8x8 (32)    r20<0>:d  r20<0;0,0>:d  r30<0;0,0>:b  r40<0;0,0>:b {$2}
(~f0.0) while (32)       L0
        add (32)         r3:d    r3:d    r2:d
"""
_TURNIP = """\
Native code for unnamed CL shader (null):
; num_ubos:           0
@in(r0.x)\tin0 (wrmask=0x7)
mov.u32u32 r1.x, 0
l1:
(rpt2)nop
(sy)(rpt3)dp4acc.mixed.low r2.x, (r)r3.x, r4.x, (r)r2.x
l6:
(nop1) mad.f32 r5.x, r5.y, r5.z, r5.x
br p0.x, #l6
br p0.y, #l10
jump #l1
l10:
end
nop
"""
_PANVK = """\
   MOV.i32 r0, 0x0
   IDPADD.v4s8 r1, r2, r3, r1^

   FMA.v2f16 r4, r5, r6, r4^
   BRANCHZ.reconverge r7^.h0, offset:-2

   BRANCHZ.reconverge r8^.h0, offset:1

   BRANCHZ.eq.reconverge 0x0, offset:-5

   STORE.i32.end @r1, r10^, offset:0
"""
# A preamble comes first.
_HONEYKRISP = """\
   0: 62020000     ldimm    r0h, 0
   4: 8800         stop
shader: MESA_SHADER_COMPUTE
   0: 62020000     ldimm    r0h, 0
   4: 52ac9e82     while    $r15, 8, 1, slt
   8: 20c0c214     jmp_none 20
   c: baad5682     ffma     $r11, r11, $r12, r14
  10: 00c03eeb     jmp_any  -4
  14: 0571a44e     load     r14, du10, r13, i32, x, b
  18: 00c03eeb     jmp_any  -20
  1c: 8800         stop
"""
# The opcodes outside the loops, in the outer one and in the inner one, and both loops' own products.
_EXPECTED = {
    RADV: (
        _RADV,
        "s_mov_b32 s_branch v_mov_b32 s_endpgm",
        "s_add_u32 v_dot4_i32_i8 v_dot4_i32_i8 v_wmma_i32_16x16x16_iu8 s_cbranch_scc0",
        "v_dual_fmac_f32 s_cbranch_scc1",
        (8 + 128, 2),
    ),
    NVK: (
        _NVK,
        "s2r st.global.a64.b32 exit",
        "idp4.i8.i8 bra imma.m16n8k32.i8.i8 bra",
        "ffma.ftz bra",
        (4 + 128, 1),
    ),
    ANV: (_ANV, "mov add", "load.ugm.d32x4 dpas.8x8 while", "break mad mad while", (256, 1)),
    TURNIP: (_TURNIP, "mov.u32u32 end", "dp4acc.mixed.low " * 4 + "br jump", "mad.f32 br", (16, 1)),
    PANVK: (_PANVK, "MOV.i32 STORE.i32", "IDPADD.v4s8 BRANCHZ BRANCHZ", "FMA.v2f16 BRANCHZ", (4, 2)),
    HONEYKRISP: (_HONEYKRISP, "ldimm stop", "while jmp_none load jmp_any", "ffma jmp_any", (0, 1)),
}


@pytest.mark.parametrize("driver", _EXPECTED, ids=lambda driver: driver.name)
def test_the_loops_of_a_listing(driver):
    listing, *opcodes, products = _EXPECTED[driver]
    whole = parse(driver, listing, subgroup=32)
    (outer,) = whole.inner
    (inner,) = outer.inner
    assert [" ".join(x.opcode for x in loop.own) for loop in (whole, outer, inner)] == opcodes
    assert (outer.own_products, inner.own_products) == products


@pytest.mark.parametrize("driver", _EXPECTED, ids=lambda driver: driver.name)
def test_an_unknown_syntax_is_no_empty_shader(driver):
    with pytest.raises(ValueError, match="found no instruction"):
        parse(driver, "%1 = SOMETHING NEW", subgroup=32)
