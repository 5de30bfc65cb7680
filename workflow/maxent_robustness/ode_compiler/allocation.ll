; A replacement for the array allocator and reference counting of numba's runtime (NRT).
;
; numba's functions are opaque to LLVM, and one allocation costs about as much as a step of Lorenz.
; These are inlined and call only malloc and free, so LLVM can eliminate the allocation of a small
; temporary array and keep it in registers. Reference counts are not atomic, because no array is
; shared between threads.

; numba's NRT_MemInfo: reference count, destructor, its argument, data, size, allocator.
%MemInfo = type { i64, ptr, ptr, ptr, i64, ptr }

; numba's NRT_ExternalAllocator: malloc, realloc, free, their argument. It identifies the blocks
; that this file allocates, and lets numba's C code free them.
@allocator = internal constant [4 x ptr] [ptr null, ptr null, ptr @release, ptr null]

declare noalias ptr @malloc(i64)
declare void @free(ptr)
declare void @NRT_MemInfo_call_dtor(ptr)

define internal void @release(ptr %block, ptr %unused) {
  %field = getelementptr %MemInfo, ptr %block, i32 0, i32 3
  %data = load ptr, ptr %field
  call void @free(ptr %data)
  call void @free(ptr %block)
  ret void
}

; The data is a separate allocation, since LLVM never eliminates a block that points into itself.
define ptr @NRT_MemInfo_alloc_aligned(i64 %size, i32 %alignment) {
  %data = call ptr @malloc(i64 %size)
  %is_null = icmp eq ptr %data, null
  %is_large = icmp ugt i64 %size, 4096
  %failed = and i1 %is_null, %is_large  ; a null check would prevent eliminating a small array
  br i1 %failed, label %out_of_memory, label %fill
out_of_memory:
  ret ptr null
fill:
  %block = call nonnull ptr @malloc(i64 48)
  %template = insertvalue %MemInfo { i64 1, ptr null, ptr null, ptr null, i64 0, ptr @allocator }, ptr %data, 3
  %header = insertvalue %MemInfo %template, i64 %size, 4
  store %MemInfo %header, ptr %block
  ret ptr %block
}

define void @NRT_incref(ptr %block) {
  %is_null = icmp eq ptr %block, null
  br i1 %is_null, label %done, label %count
count:
  %old_count = load i64, ptr %block
  %new_count = add i64 %old_count, 1
  store i64 %new_count, ptr %block
  br label %done
done:
  ret void
}

define void @NRT_decref(ptr %block) {
  %is_null = icmp eq ptr %block, null
  br i1 %is_null, label %done, label %count
count:
  %old_count = load i64, ptr %block
  %new_count = sub i64 %old_count, 1
  store i64 %new_count, ptr %block
  %unused = icmp eq i64 %new_count, 0
  br i1 %unused, label %drop, label %done
drop:
  %field = getelementptr %MemInfo, ptr %block, i32 0, i32 5
  %block_allocator = load ptr, ptr %field
  %is_custom = icmp eq ptr %block_allocator, @allocator
  br i1 %is_custom, label %free_custom, label %free_numba
free_custom:
  call void @release(ptr %block, ptr null)
  br label %done
free_numba:
  call void @NRT_MemInfo_call_dtor(ptr captures(none) %block)
  br label %done
done:
  ret void
}

; Replaces numba's C helper, through which the array's shape would escape LLVM's analysis. It takes
; the old shape and strides, the new shape and the item size. It fills in the new strides, and
; returns 1 if no copy is needed. Only scalars and contiguous vectors are handled inline.
declare i32 @numba_attempt_nocopy_reshape(i64, ptr, ptr, i64, ptr, ptr, i64, i32)

define i32 @reshape(i64 %axes, ptr %shape, ptr %strides, i64 %new_axes, ptr %new_shape, ptr %new_strides, i64 %item_size, i32 %is_fortran) {
entry:
  switch i64 %axes, label %general [i64 0, label %flat  i64 1, label %vector]
vector:
  %stride = load i64, ptr %strides
  %is_contiguous = icmp eq i64 %stride, %item_size
  br i1 %is_contiguous, label %flat, label %general
flat:
  %remaining_axes = phi i64 [%new_axes, %entry], [%new_axes, %vector], [%axis, %next]
  %step = phi i64 [%item_size, %entry], [%item_size, %vector], [%next_step, %next]
  %is_done = icmp eq i64 %remaining_axes, 0
  br i1 %is_done, label %done, label %next
next:
  %axis = sub i64 %remaining_axes, 1
  %stride_pointer = getelementptr i64, ptr %new_strides, i64 %axis
  store i64 %step, ptr %stride_pointer
  %length_pointer = getelementptr i64, ptr %new_shape, i64 %axis
  %length = load i64, ptr %length_pointer
  %next_step = mul i64 %step, %length
  br label %flat
done:
  ret i32 1
general:
  %result = call i32 @numba_attempt_nocopy_reshape(i64 %axes, ptr %shape, ptr %strides, i64 %new_axes, ptr %new_shape, ptr %new_strides, i64 %item_size, i32 %is_fortran)
  ret i32 %result
}
