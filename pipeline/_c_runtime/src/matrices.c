/* Which products of cooperative matrices a device can do. */

#include <stdio.h>
#include <string.h>

#include "device.h"

/* `VkCooperativeMatrixPropertiesKHR` and its numbers, which headers before 1.3.255 lack. */
typedef struct Product {
    VkStructureType sType;
    void *pNext;
    uint32_t rows, columns, depth;
    uint32_t left, right, sum, result;
    VkBool32 saturates;
    uint32_t scope;
} Product;
enum { PRODUCT_TYPE = 1000506001, SUBGROUP_SCOPE = 3 };
enum { FLOAT16 = 0, FLOAT32 = 1, INT8 = 3, INT32 = 5 };
typedef VkResult(VKAPI_PTR *ListProducts)(VkPhysicalDevice, uint32_t *, Product *);

/* Several times as many as any driver lists. */
#define MOST_PRODUCTS 256

/* Null for a product that no kernel uses. */
static const char *operand_of(const Product *product) {
    if (product->scope != SUBGROUP_SCOPE || product->saturates || product->left != product->right ||
        product->sum != product->result)
        return NULL;
    if (product->left == INT8 && product->sum == INT32)
        return "i8";
    return product->left == FLOAT16 && product->sum == FLOAT32 ? "f16" : NULL;
}

bool vkm_has_matrices(const vkm_device *device, const char *shape) {
    ListProducts list = (ListProducts)device->vulkan.get_instance_proc_addr(
        device->vulkan.instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
    Product products[MOST_PRODUCTS];
    uint32_t count = MOST_PRODUCTS;
    for (uint32_t i = 0; i < count; i++)
        products[i] = (Product){.sType = (VkStructureType)PRODUCT_TYPE};
    if (!list || list(device->vulkan.physical_device, &count, products) < 0)
        return false;
    for (const Product *product = products; product < products + count; product++) {
        const char *operand = operand_of(product);
        if (!operand)
            continue;
        char name[48];
        snprintf(name, sizeof name, "%ux%ux%u_%s", product->rows, product->columns, product->depth, operand);
        if (!strcmp(name, shape))
            return true;
    }
    return false;
}
